"""Where a process's cgroup and its ancestors are in the file system, for cgroup v1 and v2."""

import os.path
from collections.abc import Callable


def cgroup_folders(controller: str, read: Callable[[str], str]) -> list[str]:
    """Lists this process's folder, then its ancestors. `read` gives a file's text, or "" if absent."""
    paths = {}
    for line in read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    wanted = ("cgroup", controller) if controller in paths else ("cgroup2", "")
    if wanted[1] not in paths:
        return []
    for line in read("/proc/self/mountinfo").splitlines():
        mount, _, source = line.partition(" - cgroup")
        if not source:
            continue
        kind, _, options = f"cgroup{source}".split(" ", 2)
        if kind != wanted[0] or (wanted[1] and wanted[1] not in options.split(",")):
            continue
        root, mount_point = mount.split()[3:5]
        below = os.path.relpath(paths[wanted[1]], root).split("/")
        # In a container the cgroup's path can lie outside what is mounted.
        parts = [] if below[0] in (".", "..") else below
        return [os.path.join(mount_point, *parts[:depth]) for depth in range(len(parts), -1, -1)]
    return []
