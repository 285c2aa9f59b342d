"""Tells whether an input has changed since a step read it.

A file's fingerprint is its size, its checksum, and the times of its last write and last change. A folder's is
the size of its files, a checksum of their names and content, one of their names and times, and a 1. A `temp`
file that jobfit has deleted counts as it was then.
"""

import contextlib
import functools
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from jobfit.freshness.journal import enclosing_workspace, recall_journal
from jobfit.freshness.listing import MOST_LEVELS
from jobfit.model.plan import FOLDER

DEFAULT_PARENT = "jobfit-runs"

Fingerprint = Sequence[int]
_WHOLE_CHECKSUM_BYTES = 64 << 20
_READ_BYTES_PER_STEP = 1 << 30
_BLOCK_BYTES = 1 << 20
_MAX_FOLDER_ENTRIES = 10_000
_UNREAD = -1


def fingerprints(paths: Iterable[str], workspace: str) -> dict[str, Fingerprint]:
    """Takes the fingerprint of each path that exists. After 1 GiB of reading, the rest get no checksum."""
    found, left_bytes = {}, _READ_BYTES_PER_STEP
    for path in sorted(paths, key=lambda path: (os.path.isdir(path), path)):
        read = left_bytes > 0
        if (
            recorded := _folder_print(path, workspace, read)
            if os.path.isdir(path)
            else _file_print(path, read)
        ):
            found[path] = recorded
            left_bytes -= min(recorded[0], _WHOLE_CHECKSUM_BYTES)
    return found


def is_untouched(path: str, recorded: Fingerprint, workspace: str) -> bool:
    """Tells by sizes and times alone whether a path has been left alone since its fingerprint was taken."""
    if recorded[3] == 1:
        return _folder_print(path, workspace, read=False)[2] == recorded[2]
    if not recorded[3]:
        return _first_release_print(path) == list(recorded[:2])
    try:
        status = os.stat(path)
    except OSError:
        return False
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] == [recorded[0], *recorded[2:]]


def is_unchanged(path: str, recorded: Fingerprint, workspace: str) -> bool:
    """Tells whether a path has its recorded content. A file too large to hash must also keep its time."""
    if is_untouched(path, recorded, workspace):
        return True
    if recorded[3] <= 1:
        is_known = recorded[3] == 1 and recorded[1] != _UNREAD
        return is_known and _folder_print(path, workspace, read=True)[:2] == list(recorded[:2])
    found = _file_print(path, read=recorded[1] != _UNREAD) or _deleted_under(path).get("")
    if not found or found[0] != recorded[0]:
        return False
    if _UNREAD in (found[1], recorded[1]):
        return found[2] == recorded[2]
    return found[1] == recorded[1] and (found[0] <= _WHOLE_CHECKSUM_BYTES or found[2] == recorded[2])


def _file_print(path: str, read: bool) -> Fingerprint | None:
    try:
        status = os.stat(path)
        times = (status.st_mtime_ns, status.st_ctime_ns)
        checksum = (
            _checksum(path, status.st_size, *times) if read and stat.S_ISREG(status.st_mode) else _UNREAD
        )
    except OSError:
        return None
    return [status.st_size, checksum, *times]


def _folder_print(folder: str, workspace: str, read: bool) -> list[int]:
    """Takes a folder's fingerprint, without the results around the step's own workspace, which it changes."""

    def counts(path: str) -> bool:
        is_own = f"{workspace}/".startswith(f"{path}/") and os.path.isdir(os.path.join(path, FOLDER))
        return not is_own and (path == folder or os.path.basename(path) != DEFAULT_PARENT)

    files = _deleted_under(folder)
    for parent, names, is_workspace in _walk(folder, counts) if counts(folder) else ():
        prefix = f"{parent}/"[len(folder) + 1 :]
        if is_workspace:
            files.update(
                (prefix + name, each) for name, each in recall_journal(parent).deleted_prints.items()
            )
        files.update(
            (prefix + name, each) for name in names if (each := _file_print(f"{parent}/{name}", False))
        )
    listed = sorted((name, each) for name, each in files.items() if "/." not in f"/{name}")
    by_time = zlib.crc32(ascii([(name, each[0], each[2]) for name, each in listed]).encode())
    by_content = _UNREAD
    if (
        read
        and sum(each[0] for _, each in listed if each[0] <= _WHOLE_CHECKSUM_BYTES) <= _WHOLE_CHECKSUM_BYTES
    ):
        contents = [(name, each[0], _content(f"{folder}/{name}", each)) for name, each in listed]
        by_content = zlib.crc32(ascii(contents).encode())
    return [sum(each[0] for _, each in listed), by_content, by_time, 1]


def _content(path: str, known: Fingerprint) -> int:
    if known[0] <= _WHOLE_CHECKSUM_BYTES and known[1] == _UNREAD:
        known = _file_print(path, read=True) or known
    return known[1] if known[0] <= _WHOLE_CHECKSUM_BYTES and known[1] != _UNREAD else known[2]


def _deleted_under(path: str) -> dict[str, Fingerprint]:
    """Returns the deleted `temp` files by their names from this path on.

    The path itself has the empty name.
    """
    if not (workspace := enclosing_workspace(os.path.dirname(path))):
        return {}
    inner, prints = f"{path[len(workspace) + 1 :]}/", recall_journal(workspace).deleted_prints
    return {name[len(inner) :]: each for name, each in prints.items() if f"{name}/".startswith(inner)}


def _walk(folder: str, counts: Callable[[str], bool]) -> Iterator[tuple[str, list[str], bool]]:
    """Yields each folder that is not hidden, with its files, and whether it is one of jobfit's."""
    count = 0
    for parent, folders, files in os.walk(folder):
        is_workspace, is_deep = FOLDER in folders, parent.count("/") - folder.count("/") >= MOST_LEVELS
        visible = (name for name in folders if not (is_deep or name.startswith((".", "__pycache__"))))
        folders[:] = sorted(name for name in visible if counts(os.path.join(parent, name)))
        yield parent, sorted(name for name in files if not name.startswith(".")), is_workspace
        count += len(folders) + len(files)
        if count > _MAX_FOLDER_ENTRIES:
            return


def _first_release_print(folder: str) -> list[int]:
    size = checksum = 0
    for parent, names, _ in _walk(folder, lambda path: not os.path.isdir(os.path.join(path, FOLDER))):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                size += status.st_size
                checksum = zlib.crc32(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}"), checksum)
    return [size, checksum]


@functools.lru_cache(maxsize=256)
def _checksum(path: str, size: int, *times: int) -> int:
    """Hashes a file, or three blocks of a large one. The times are only part of the cache's key."""
    whole = size <= _WHOLE_CHECKSUM_BYTES
    offsets = range(0, size, _BLOCK_BYTES) if whole else (0, size // 2, size - _BLOCK_BYTES)
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        for offset in offsets:
            checksum = zlib.crc32(os.pread(file.fileno(), _BLOCK_BYTES, offset), checksum)
    return checksum
