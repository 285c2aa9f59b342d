"""What a step keeps in /dev/shm. Those files are memory, but belong to no process once they are closed.

A file that has changed since the attempt began is the step's if one of its processes has it open or mapped. A
closed one is the step's if the step wrote that many bytes between the two samples in which the file appeared.
"""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice

from jobfit.system.processes import open_files, read_small

FOLDER = "/dev/shm"
_MOST_FILES = 20_000
_MATTERS_BYTES = 1 << 20
_CLOCK_TICK_S = 0.02  # A file's times come from a coarser clock.


class MemoryFiles:
    def __init__(self, command: str) -> None:
        self._command = command
        self._began_at = time.time() - _CLOCK_TICK_S
        self._sizes: dict[str, int] = {}
        self._own: set[int] = set()
        """These are inodes, so that a file stays the step's when it is renamed."""
        self._folder_bytes = 0
        self._written_bytes: int | None = None
        self.held_bytes = 0

    def sample(self, pids: list[int]) -> None:
        # The keeper's own count includes the processes that it has reaped.
        reaped_bytes, before = _written(os.getpid()), self._written_bytes
        self._written_bytes = reaped_bytes + sum(map(_written, pids))
        try:
            status = os.statvfs(FOLDER)
        except OSError:
            return
        used_bytes = (status.f_blocks - status.f_bfree) * status.f_frsize
        if abs(used_bytes - self._folder_bytes) >= _MATTERS_BYTES:
            self._folder_bytes = used_bytes
            self._attribute(pids, self._written_bytes - (reaped_bytes if before is None else before))

    def _attribute(self, pids: list[int], written_bytes: int) -> None:
        files = dict(islice(self._changed_files(FOLDER), _MOST_FILES))
        before, self._sizes = self._sizes, {path: 512 * status.st_blocks for path, status in files.items()}
        growth = {path: size - before.get(path, 0) for path, size in self._sizes.items()}
        new = [path for path in files if growth[path] > 0 and files[path].st_ino not in self._own]
        written_bytes -= sum(max(0, growth[path]) for path in files if files[path].st_ino in self._own)
        ours = _files_in_use(pids) if new else set()
        doubtful = written_bytes >= _MATTERS_BYTES and not ours.issuperset(new)
        theirs = (
            _files_in_use(int(name) for name in os.listdir("/proc") if name.isdecimal()) if doubtful else ours
        )
        for path in sorted(new, key=lambda path: (path not in ours, path not in self._command)):
            is_explained = doubtful and path not in theirs and self._sizes[path] <= 1.1 * written_bytes
            if path in ours or is_explained:
                self._own.add(files[path].st_ino)
                written_bytes -= growth[path]
        self.held_bytes = sum(size for path, size in self._sizes.items() if files[path].st_ino in self._own)

    def _changed_files(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        folders = [folder]
        while folders:
            with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    status = entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif status.st_uid == os.getuid() and status.st_mtime >= self._began_at:
                        yield entry.path, status


def _written(pid: int) -> int:
    return int((read_small(f"/proc/{pid}/io").partition(b"wchar:")[2] or b"0").split(None, 1)[0])


def _files_in_use(pids: Iterable[int]) -> set[str]:
    paths = set()
    for pid in pids:
        paths |= open_files(pid)
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
            paths.update(line[line.index(FOLDER) : -1] for line in maps if FOLDER in line)
    return paths
