"""Makes this host see files as their server has them. Where nothing is mounted by NFS, it does nothing.

An NFS client answers `stat` and lookups from its cache, absences included, for up to a minute. It does ask
the server whenever a file or a folder is opened, and forgets what it knew of a folder that has changed.
Each function returns the path that it was given, as in `os.stat(fresh(path))`.
"""

import contextlib
import functools
import itertools
import os
import stat
import time
from collections.abc import Iterator
from contextvars import ContextVar

from jobfit.system.mounts import types_by_mount_point

Seen = dict[str, str]
"""The paths that are fresh already, each with its real path."""

_MOUNTS_KEPT_S = 10
_MOST_IN_A_FOLDER, _MOST_IN_A_TREE = 2000, 500
_look: ContextVar[Seen | None] = ContextVar("look", default=None)


def fresh(path: str, seen: Seen | None = None) -> str:
    """Asks the server about the path, and about each folder and link on the way to it."""
    if mounts := nfs_mounts():
        seen = _look.get() if seen is None else seen
        # Whoever uses the path next meets the same error. Links in a circle end in a RecursionError.
        with contextlib.suppress(OSError, ValueError, RecursionError):
            whole = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            _follow(whole, mounts, {} if seen is None else seen)
    return path


def fresh_name(path: str) -> str:
    """Asks only which file has this name in its folder. That is enough to open one of jobfit's own files."""
    if nfs_mounts() and not _reopen(folder := os.path.dirname(path)):
        fresh(folder, {})
    return path


def fresh_pattern(pattern: str, start: str = "") -> str:
    """Asks about each folder in which a glob will look."""
    if nfs_mounts() and (parent := os.path.dirname(pattern)) != pattern:
        import glob

        folders = os.path.join(fresh_pattern(parent, start), "")
        for folder in glob.glob(folders, root_dir=start or None, recursive=True) if parent else [""]:
            fresh(os.path.join(start, folder))
    return pattern


def fresh_tree(root: str) -> str:
    """Asks about the folders and the files that are nearest to the root, but for hidden folders."""
    if nfs_mounts():
        folders, files = [root], list[str]()
        for folder in itertools.islice(folders, _MOST_IN_A_TREE):
            with contextlib.suppress(OSError), os.scandir(fresh(folder)) as entries:
                for entry in itertools.islice(entries, _MOST_IN_A_FOLDER):
                    (folders if entry.name[0] != "." and entry.is_dir() else files).append(entry.path)
            del files[_MOST_IN_A_TREE:]
        for path in files:
            fresh(path)
    return root


@contextlib.contextmanager
def one_look() -> Iterator[None]:
    """While this lasts, `fresh` asks about each path once. Nothing inside it may wait for another host."""
    token = _look.set({} if _look.get() is None else _look.get())
    try:
        yield
    finally:
        _look.reset(token)


def nfs_mounts() -> tuple[str, ...]:
    """Returns each folder where NFS is mounted or may be mounted on demand, with a slash at its end."""
    return _nfs_mounts(time.monotonic() // _MOUNTS_KEPT_S)


@functools.lru_cache(maxsize=1)
def _nfs_mounts(period: float) -> tuple[str, ...]:
    points = (point for point, kind in types_by_mount_point().items() if kind in ("nfs", "nfs4", "autofs"))
    return tuple(os.path.join(point, "") for point in points if not point.startswith("/proc/"))


def _follow(path: str, mounts: tuple[str, ...], seen: Seen) -> str:
    if path not in seen:
        parent, name = os.path.split(path)
        real = "/" if parent == path else os.path.normpath(os.path.join(_follow(parent, mounts, seen), name))
        if stat.S_ISLNK(mode := os.lstat(real).st_mode):
            real = _follow(os.path.join(os.path.dirname(real), os.readlink(real)), mounts, seen)
        elif (stat.S_ISDIR(mode) or stat.S_ISREG(mode)) and f"{real}/".startswith(mounts):
            _reopen(real)
        seen[path] = real
    return seen[path]


def _reopen(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
