"""Checks the database file for damage, and wipes deleted rows from it."""

import contextlib
import sqlite3

from jobfit.queue.db.store import Store, damaged

_QUICK_TO_COPY_BYTES = 64 << 20
_READERS_PATIENCE_S = 10.0


def check_integrity(store: Store) -> None:
    if (problem := store.value("PRAGMA quick_check(1)")) != "ok":
        raise damaged(store.layout, " ".join(problem.split()))


def erase_traces(store: Store) -> None:
    """Wipes deleted rows from the file and its write-ahead log. Call it outside a transaction.

    The worker waits meanwhile, so a large database is not copied, and relies on SQLite's `secure_delete`.
    """
    page_bytes, pages, free = (
        store.value(f"PRAGMA {name}") for name in ("page_size", "page_count", "freelist_count")
    )
    with store.maintenance(_READERS_PATIENCE_S):
        if (pages - free) * page_bytes < _QUICK_TO_COPY_BYTES:
            with contextlib.suppress(sqlite3.OperationalError):  # It needs room for a copy, and can wait.
                store.execute("VACUUM")
        with contextlib.suppress(sqlite3.OperationalError):  # So does this, and `clean` is how room is made.
            store.value("PRAGMA wal_checkpoint(TRUNCATE)")
