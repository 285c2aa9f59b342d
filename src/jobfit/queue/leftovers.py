"""Files that a failed job left behind, which are no reason to skip another job."""

import json
import os
from collections.abc import Iterable

from jobfit.queue.changes import log_change
from jobfit.queue.store import Store

ANY_TIME = -1
"""This marks a file whose writer is unknown, so that nobody can say whether it was finished."""


def is_leftover(store: Store, path: str, written_ns: int | None) -> bool:
    """Whether the file, last written at that time, is as a failed job left it."""
    query = f"SELECT 1 FROM leftovers WHERE path = ? AND written_ns IN (?, {ANY_TIME})"
    return bool(store.value(query, (os.fsencode(path), written_ns)))


def set_leftover(store: Store, path: str, written_ns: int | None) -> bool:
    """Whether that changed anything."""
    if written_ns is None:
        return bool(store.execute("DELETE FROM leftovers WHERE path = ?", (os.fsencode(path),)).rowcount)
    store.execute("REPLACE INTO leftovers VALUES (?, ?)", (os.fsencode(path), written_ns))
    return True


def last_written_ns(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def note_leftovers(store: Store, paths: Iterable[str], failed: bool) -> None:
    for path in paths:
        written_ns = last_written_ns(path) if failed else None
        if set_leftover(store, path, written_ns):
            log_change(store, "leftover", json.dumps(path), written_ns)
