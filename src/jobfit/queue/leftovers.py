"""Files that a failed job left behind, which are no reason to skip another job."""

from __future__ import annotations

import os

from jobfit.queue.store import Store


def is_leftover(store: Store, path: str) -> bool:
    """Whether the file is as a failed job left it."""
    written_ns = store.value("SELECT written_ns FROM leftovers WHERE path = ?", (os.fsencode(path),))
    return written_ns is not None and written_ns == _written_ns(path)


def set_leftover(store: Store, path: str, written_ns: int | None) -> bool:
    """Whether that changed anything."""
    if written_ns is None:
        return bool(store.execute("DELETE FROM leftovers WHERE path = ?", (os.fsencode(path),)).rowcount)
    store.execute("REPLACE INTO leftovers VALUES (?, ?)", (os.fsencode(path), written_ns))
    return True


def _written_ns(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
