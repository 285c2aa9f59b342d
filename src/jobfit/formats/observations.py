"""What a tracer saw a step do. It goes to the keeper through a pipe, and is never stored as it is."""

import os
import struct
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

READ, RAN, LOOKED, WROTE, APPENDED = (1 << bit for bit in range(5))
"""The uses of a file. LOOKED asked whether it exists or how large it is. WROTE means that it was opened to be
written, or was made, moved or removed."""
LISTED, GLOBBED, COPIED, IMPORTED, SEARCHED = (1 << bit for bit in range(5, 10))
"""The ways of listing a folder. GLOBBED is by bash, and COPIED by a program that takes all that it finds.
IMPORTED is how Python lists each folder on its path, and SEARCHED is another listing that looks so."""
TIMED = 1 << 10
"""It asked for the file's time and not for its size."""

Stamp = tuple[int, int, int, int]
"""A file's mode, size, time of modification and inode."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino


NOTE = struct.Struct("HHqqQ")
"""A file's uses, and how it was before the first of them. The mode is 0 if it was absent."""


Note = tuple[int, Stamp | None]
UNUSED: Note = (0, None)


class Notes(Mapping[str, Note]):
    """The note on each file, by its real path. They are packed, since a step may open a million."""

    def __init__(self, paths: Sequence[str] = (), packed: bytes = b"") -> None:
        """The paths are sorted."""
        self.paths, self.packed, self._next = paths, packed, 0

    def __getitem__(self, path: str) -> Note:
        place = bisect_left(self.paths, path)
        if place == len(self.paths) or self.paths[place] != path:
            raise KeyError(path)
        note = NOTE.unpack_from(self.packed, place * NOTE.size)
        return note[0], note[1:] if note[1] else None

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def found(self, path: str) -> bool:
        """Tells whether the step named this file, and it was there."""
        paths, place = self.paths, self._next
        if place == len(paths) or paths[place] != path:  # Files are mostly asked about in order.
            place = bisect_left(paths, path)
            if place == len(paths) or paths[place] != path:
                return False
        self._next = place + 1
        return bool(NOTE.unpack_from(self.packed, place * NOTE.size)[1])

    def having(self, uses: int) -> Iterator[tuple[str, int, Stamp | None]]:
        """Yields the files that have any of these uses, more quickly than `items`."""
        for path, note in zip(self.paths, NOTE.iter_unpack(self.packed), strict=True):
            if note[0] & uses:
                yield path, note[0], note[1:] if note[1] else None

    def below(self, folder: str) -> Iterator[str]:
        first, end = (bisect_left(self.paths, folder + mark) for mark in "/0")  # 0 is the next character.
        return map(self.paths.__getitem__, range(first, end))


class Observation(NamedTuple):
    files: Notes
    links: Mapping[str, str]
    """The symbolic links that were followed, with their targets."""
    listings: Mapping[str, str]
    """The names in each folder when it was first listed, each ending in a NUL. A folder's has a `/`."""
    gap: str | None = None
    """Why a part of what the step did, or all of it, was out of sight."""
    was_stopped: bool = False
    """The step was killed, since it was about to do what it cannot do under a tracer."""

    @classmethod
    def none(cls, why: str) -> "Observation":
        return cls(Notes(), {}, {}, why)
