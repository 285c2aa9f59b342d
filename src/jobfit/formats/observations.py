"""What a tracer saw a step do. It goes to the keeper through a pipe, and is never stored as it is."""

import os
from typing import NamedTuple

READ, RAN, LOOKED, WROTE, APPENDED = (1 << bit for bit in range(5))
"""The uses of a file. LOOKED asked whether it exists or how large it is. WROTE means that it was opened to be
written, or was made, moved or removed."""
LISTED, GLOBBED, IMPORTED, SEARCHED = (1 << bit for bit in range(5, 9))
"""The ways of listing a folder. GLOBBED is by bash. IMPORTED is how Python lists each folder on its path, and
SEARCHED is such a listing that Python's imports do not account for."""

Stamp = tuple[int, int, int, int]
"""A file's mode, size, time of modification and inode."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino


class Observation(NamedTuple):
    files: dict[str, tuple[int, Stamp | None]]
    """By real path: its uses, and how it was before the first of them, which is None if it was absent."""
    links: dict[str, str]
    """The symbolic links that were followed, with their targets."""
    listings: dict[str, list[str]]
    """The names in each folder when it was first listed. That of a folder ends in `/`."""
    gap: str | None = None
    """Why a part of what the step did, or all of it, was out of sight."""
    was_stopped: bool = False
    """The step was killed, since it was about to do what it cannot do under a tracer."""

    @classmethod
    def none(cls, why: str) -> "Observation":
        return cls({}, {}, {}, why)
