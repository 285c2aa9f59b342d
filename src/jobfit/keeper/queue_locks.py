"""Finds the processes of a step that hold a lock of jobfit's own, for which the whole queue would wait."""

import contextlib
import os

from jobfit.system.processes import read_small

_LOCKED_FILES = ("write.lock", "queue.db", "queue.db-shm")


def holds_queue_lock(pid: int) -> bool:
    locks, paths = b"", []
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                paths.append(path := os.readlink(f"/proc/{pid}/fd/{number}"))
                if "/hosts/" in path and os.path.basename(path) in _LOCKED_FILES:
                    locks += read_small(f"/proc/{pid}/fdinfo/{number}")
    # A reader is in a writer's way only where the database has no write-ahead log.
    return b"WRITE" in locks or (b"READ" in locks and not any(path.endswith(".db-wal") for path in paths))
