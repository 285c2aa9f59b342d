"""Opens this host's queue, in touch with the other hosts if there are any."""

import contextlib
from collections.abc import Iterator

from jobfit.queue.connection import connect
from jobfit.queue.store import Store, explained_errors
from jobfit.system.caller import Caller


@contextlib.contextmanager
def open_store(caller: Caller, create: bool = True, is_worker: bool = False) -> Iterator[Store]:
    """Without `create`, a state directory that is not there yet reads as empty, and stays absent.

    `is_worker` says that this process holds the worker's lock.
    """
    store = connect(caller, create, is_worker)
    with explained_errors(store.layout, sql_only=True), contextlib.closing(store):
        if not store.layout.is_shared:
            yield store
            return
        from jobfit.hosts.sync import in_touch

        with in_touch(store):
            yield store
