"""Opens this host's queue, in touch with the other hosts if there are any."""

import contextlib
import os
from collections.abc import Iterator

from jobfit.formats.layout import LOCAL_HOST, admit_guests, is_guest
from jobfit.queue.db.store import Store, explained_errors
from jobfit.queue.opening.connection import connect
from jobfit.system.caller import Caller


@contextlib.contextmanager
def open_store(caller: Caller, create: bool = True, is_worker: bool = False) -> Iterator[Store]:
    """Opens the queue. Without `create`, a missing state directory reads as empty, and stays absent.

    `is_worker` says that this process holds the worker's lock.
    """
    store = connect(caller, create, is_worker)
    with explained_errors(store.layout, sql_only=True), contextlib.closing(store):
        if is_guest(store.layout.host):
            _arrive_as_guest(store)
        if store.layout.is_shared:
            from jobfit.hosts.sync import get_in_touch

            get_in_touch(store)
        try:
            yield store
        finally:
            if store.layout.is_shared:
                from jobfit.hosts.sync import publish_if_possible

                publish_if_possible(store)


def share(store: Store) -> None:
    """Lets an allocation or a worker's job share a queue that is on a local disk."""
    if not store.layout.is_shared:
        from jobfit.hosts.sync import get_in_touch

        with explained_errors(store.layout):
            admit_guests(store.layout)
        store.layout = store.layout._replace(has_guests=True)
        get_in_touch(store)


def _arrive_as_guest(store: Store) -> None:
    """Has the machine's own queue publish its jobs, which it does not do until it is first shared."""
    caller, local = store.caller, store.layout._replace(host=LOCAL_HOST)
    if not local.on_local_disk or os.path.exists(local.own("view")) or not local.check_format():
        return
    with explained_errors(local):
        admit_guests(local)
    if os.path.exists(local.own("queue.db")):
        from jobfit.schedulers.environment import portable

        with open_store(caller._replace(environment=portable(caller.environment))):
            pass
