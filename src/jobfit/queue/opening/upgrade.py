"""Upgrades a queue that an earlier release may still be running.

No worker may see its tables change, so the old one is asked to leave, and the migration runs under the
worker's lock. That lock then goes to a new worker, which picks up the running steps from their records as
after any restart. The need for that successor is stored with the request to leave, so if this process is
killed, the next command finishes the work.
"""

import contextlib
import time

from jobfit.model.errors import UnavailableError
from jobfit.queue import worker_lock
from jobfit.queue.db import schema
from jobfit.queue.db.store import Store
from jobfit.queue.opening.migrations import migrate

_PATIENCE_S = 60.0
_PATIENCE_IN_A_JOB_S = 15.0
_PAUSE_S = 0.02


def upgrade(store: Store) -> None:
    """Migrates the queue for a command, and replaces the worker if one runs."""
    layout = store.layout
    if store.enclosing_attempt and worker_lock.worker_is_running(layout):
        # A worker that was started inside a job would end with it, so let the old one replace itself.
        deadline = time.monotonic() + _PATIENCE_IN_A_JOB_S
        while store.version < schema.VERSION and time.monotonic() < deadline:
            time.sleep(_PAUSE_S)
    deadline = time.monotonic() + _PATIENCE_S
    while store.version < schema.VERSION:
        if lock := worker_lock.take_worker_lock(layout):
            with contextlib.closing(lock):
                migrate(store)
                if worker_lock.needs_successor(store) and not store.enclosing_attempt:
                    worker_lock.start_worker(store, lock)
        elif time.monotonic() < deadline:
            _ask_worker_to_leave(store)
            time.sleep(_PAUSE_S)
        else:
            raise UnavailableError(
                f"the worker of an earlier jobfit (pid {worker_lock.worker_pid(layout)}) does not"
                " make way for this one. End it, and try again; its running steps go on."
            )


def _ask_worker_to_leave(store: Store) -> None:
    with store.transaction(settle=False):
        if store.version < schema.VERSION and (pid := worker_lock.worker_pid(store.layout)):
            worker_lock.ask_to_make_way(store, pid)
    worker_lock.wake_worker(store.layout)
