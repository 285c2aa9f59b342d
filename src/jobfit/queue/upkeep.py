"""Care of the database file itself."""

from __future__ import annotations

import contextlib
import sqlite3

from jobfit.queue.store import Damaged, Store

_QUICK_TO_COPY_BYTES = 64 << 20


def check_integrity(store: Store) -> None:
    if (problem := store.value("PRAGMA quick_check(1)")) != "ok":
        raise Damaged(
            f"the database {store.layout.own('queue.db')} is damaged ({' '.join(problem.split())}). "
            "Restore it from a backup, or move it away to start afresh; logs and results are not in it."
        )


def shrink(store: Store) -> None:
    """Outside a transaction. The worker waits meanwhile, so a large database only reuses its free pages."""
    page_bytes, pages, free = (
        store.value(f"PRAGMA {name}") for name in ("page_size", "page_count", "freelist_count")
    )
    if free > pages // 2 and (pages - free) * page_bytes < _QUICK_TO_COPY_BYTES:
        with contextlib.suppress(sqlite3.OperationalError):  # it needs room for a copy, and can wait
            store.execute("VACUUM")
