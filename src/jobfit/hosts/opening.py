"""Opens this host's queue, in touch with the other hosts if there are any."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator

from jobfit.formats.layout import find_layout
from jobfit.model.errors import UnavailableError
from jobfit.queue.reserve import give_up_reserve
from jobfit.queue.store import (
    _OLDEST_SQLITE,
    NoRoom,
    Store,
    _connect,
    explained_errors,
)
from jobfit.system.caller import Caller


@contextlib.contextmanager
def open_store(caller: Caller, create: bool = True) -> Iterator[Store]:
    """Without `create`, a state directory that is not there yet reads as empty, and stays absent."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise UnavailableError(
            f"this Python has SQLite {sqlite3.sqlite_version}. Use one with 3.24 or later."
        )
    layout = find_layout(caller)
    try:
        store = _connect(caller, layout, create)
    except NoRoom:
        if not give_up_reserve(layout):
            raise
        store = _connect(caller, layout, create)
    with explained_errors(layout, sql_only=True), contextlib.closing(store):
        if not layout.is_shared:
            yield store
            return
        from jobfit.hosts.sync import in_touch

        with in_touch(store):
            yield store
