"""Tells whether an input file has changed since a step read it."""

import contextlib
import os
import zlib
from collections.abc import Iterable, Sequence

from jobfit.formats.journals import (
    FOLDER,
)
from jobfit.workspace.listing import MOST_LEVELS

_WHOLE_CHECKSUM_BYTES = 64 << 20


_READ_BYTES_PER_STEP = 1 << 30


_BLOCK_BYTES = 1 << 20


_MAX_FOLDER_ENTRIES = 10_000


def fingerprints(paths: Iterable[str]) -> dict[str, list[int]]:
    """Reading is bounded, for a gather over thousands of files. Past that, any new time is a change."""
    found, left_bytes = {}, _READ_BYTES_PER_STEP
    for path in sorted(paths):
        if recorded := _fingerprint(path, read=left_bytes > 0):
            found[path] = recorded
            left_bytes -= min(recorded[0], _WHOLE_CHECKSUM_BYTES)
    return found


def _fingerprint(path: str, read: bool = True) -> list[int] | None:
    """Size, checksum, and the times of the last write and the last change of any kind."""
    try:
        status = os.stat(path)
        if os.path.isdir(path):
            return _folder_fingerprint(path)
        checksum = _checksum(path, status.st_size) if read and os.path.isfile(path) else -1
    except OSError:
        return None
    return [status.st_size, checksum, status.st_mtime_ns, status.st_ctime_ns]


def _folder_fingerprint(folder: str) -> list[int]:
    """The names, sizes and times of its files, but for hidden ones and jobfit's own results."""
    size = checksum = count = 0
    for parent, folders, files in os.walk(folder):
        visible = (name for name in folders if not name.startswith((".", "__pycache__")))
        visible = (name for name in visible if parent.count("/") - folder.count("/") < MOST_LEVELS)
        folders[:] = sorted(name for name in visible if not os.path.isdir(os.path.join(parent, name, FOLDER)))
        for path in sorted(os.path.join(parent, name) for name in files if not name.startswith(".")):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                size += status.st_size
                checksum = zlib.crc32(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}"), checksum)
        count += len(folders) + len(files)
        if count > _MAX_FOLDER_ENTRIES:
            break
    return [size, checksum, 0, 0]


def is_untouched(path: str, recorded: Sequence[int]) -> bool:
    if os.path.isdir(path):
        return _folder_fingerprint(path) == list(recorded)
    try:
        status = os.stat(path)
    except OSError:
        return False
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] == [recorded[0], *recorded[2:]]


def is_unchanged(path: str, recorded: Sequence[int]) -> bool:
    """A large file is only sampled, so for it a new time of writing counts as a change too."""
    if is_untouched(path, recorded):
        return True
    compared = 2 if recorded[0] <= _WHOLE_CHECKSUM_BYTES else 3
    return (_fingerprint(path) or [])[:compared] == list(recorded[:compared])


def _checksum(path: str, size: int) -> int:
    whole = size <= _WHOLE_CHECKSUM_BYTES
    offsets = range(0, size, _BLOCK_BYTES) if whole else (0, size // 2, size - _BLOCK_BYTES)
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        for offset in offsets:
            checksum = zlib.crc32(os.pread(file.fileno(), _BLOCK_BYTES, offset), checksum)
    return checksum
