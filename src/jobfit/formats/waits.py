"""How a step tells its keeper that it is waiting for other jobs, which may then have its CPUs.

Each command that waits holds a shared lock on RECORD.waits, so the mark goes when that command is killed.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from jobfit.formats.records import nudge

WAITS = ".waits"


@contextlib.contextmanager
def waiting_in(record: str) -> Iterator[None]:
    """Marks the attempt as waiting during the block. If the lock cannot be had, the step keeps its CPUs."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(record + WAITS, os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(nudge, record)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            nudge(record)
        yield


def is_waiting(record: str) -> bool:
    try:
        with open(record + WAITS, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
