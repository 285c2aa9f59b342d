"""Guesses whether a cluster's nodes can see a path. Only a guess: a head node may export its own disk."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from jobfit.settings.clusters import ClusterSettings

_LOCAL_FILE_SYSTEMS = (
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "jfs", "reiserfs", "bcachefs"),
    *("tmpfs", "ramfs", "overlay", "vfat", "exfat", "ntfs3"),
)
_SYSTEM_PROGRAMS = ("/usr/bin", "/bin")  # nodes have their own copy


def storage_warning(
    settings: ClusterSettings, paths: Mapping[str, str], mount_table: str = "/proc/self/mounts"
) -> str | None:
    """`paths` says what each path is for."""
    mounts = _read_mounts(mount_table)
    shared = [*map(os.path.realpath, settings.shared_paths), *_SYSTEM_PROGRAMS]
    doubtful = []
    for purpose, path in paths.items():
        # The folder, not the file: a virtual environment's Python is a link to the system's.
        real = os.path.realpath(os.path.dirname(path) if os.path.isfile(path) else path)
        mount = max((point for point in mounts if _is_within(real, point)), key=len, default=None)
        if mount and mounts[mount] in _LOCAL_FILE_SYSTEMS and not any(_is_within(real, s) for s in shared):
            doubtful.append(f"{purpose} ({path})")
    if not doubtful:
        return None
    return (
        f"the nodes of {settings.name} probably can't see this host's own disk, which holds "
        f"{' and '.join(doubtful)}. If they can, list it in shared_paths under [clusters.{settings.name}]."
    )


def _read_mounts(mount_table: str) -> dict[str, str]:
    try:
        with open(mount_table, errors="surrogateescape") as file:
            rows = [line.split() for line in file]
    except OSError:
        return {}
    return {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), row[1]): row[2] for row in rows}


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
