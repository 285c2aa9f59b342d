"""Reads the records of attempts that run elsewhere, and says which of them need no word from a scheduler."""

import contextlib
import os
import signal
from collections.abc import Mapping
from typing import Any

from jobfit.formats.records import Record, read_record
from jobfit.system.files import names_in

_SCHEDULERS_SIGNALS = {
    signal.SIGKILL,
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGXCPU,
    signal.SIGUSR1,
    signal.SIGUSR2,
}


def tells_all(record: Record | None) -> bool:
    """Returns whether the attempt is over, and the scheduler can have had no hand in that."""
    if record and record.void:
        return record.void.cause != "killed"  # a kill is complete only when the task has left the queue
    if not record or not (ending := record.exit):
        return False
    if ending.signalled and not ending.succeeded:  # A warning may have been of the time limit.
        return False
    if ending.stop:
        return ending.stop in ("timeout", "out-of-memory")
    return (ending.signal or (ending.exit_code or 0) - 128) not in _SCHEDULERS_SIGNALS


def read_records(paths: Mapping[Any, str]) -> dict[Any, Record]:
    """Reads the records that exist. It lists each folder first, since most are not there yet."""
    present: set[str] = set()
    for folder in {os.path.dirname(path) for path in paths.values()}:
        with contextlib.suppress(OSError):
            present.update(f"{folder}/{name}" for name in names_in(folder))
    records = {}
    for key, path in paths.items():
        with contextlib.suppress(OSError):
            if path in present and (record := read_record(path)):
                records[key] = record
    return records
