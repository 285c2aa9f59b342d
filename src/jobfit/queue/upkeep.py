"""Care of the database file itself."""

import contextlib
import sqlite3

from jobfit.queue.store import Store, damaged

_QUICK_TO_COPY_BYTES = 64 << 20


def check_integrity(store: Store) -> None:
    if (problem := store.value("PRAGMA quick_check(1)")) != "ok":
        raise damaged(store.layout, " ".join(problem.split()))


def shrink(store: Store) -> None:
    """Outside a transaction. The worker waits meanwhile, so a large database only reuses its free pages."""
    page_bytes, pages, free = (
        store.value(f"PRAGMA {name}") for name in ("page_size", "page_count", "freelist_count")
    )
    if free > pages // 2 and (pages - free) * page_bytes < _QUICK_TO_COPY_BYTES:
        with contextlib.suppress(sqlite3.OperationalError):  # it needs room for a copy, and can wait
            store.execute("VACUUM")
