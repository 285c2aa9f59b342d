"""Starts this host's worker when it is needed, and stands in for it when it is not there."""

from __future__ import annotations

import time

from jobfit.formats.layout import Layout
from jobfit.model.errors import UnavailableError
from jobfit.queue import worker_lock
from jobfit.queue.store import Store
from jobfit.queue.worker_lock import Instructions, wake_worker
from jobfit.settings.config import Config
from jobfit.settings.pool import Pool, find_pool

_STOP_PATIENCE_S = 60.0


def current_pool(store: Store, config: Config, with_gpus: bool = True) -> Pool:
    """The running worker's, else the one that a worker started now would have."""
    return worker_lock.pool_of_worker(store) or find_pool(config.pool, with_gpus)


def tell_worker(store: Store, wishes: Instructions) -> int | None:
    """Add to the running worker's instructions. Returns its pid, or None if none runs."""
    with store.transaction():
        if pid := worker_lock.worker_pid(store.layout):
            given = {name: value for name, value in wishes._asdict().items() if value is not None}
            worker_lock.instruct(store, pid, worker_lock.instructions_for(store, pid)._replace(**given))
    wake_worker(store.layout)
    return pid


def wait_for_worker_to_leave(layout: Layout, pid: int) -> None:
    deadline = time.monotonic() + _STOP_PATIENCE_S
    while worker_lock.worker_pid(layout) == pid:
        if time.monotonic() > deadline:
            raise UnavailableError(f"the worker (pid {pid}) does not answer. See {layout.own('worker.log')}.")
        time.sleep(0.01)
