"""Runs this host's worker in the foreground, or gives instructions to the one that runs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jobfit.formats.layout import Layout
from jobfit.model.errors import UnavailableError
from jobfit.queue import worker_lock
from jobfit.queue.db.store import Store
from jobfit.queue.worker_lock import Instructions, wake_worker
from jobfit.settings.config import Config
from jobfit.settings.pool import Pool, find_pool

if TYPE_CHECKING:
    from jobfit.worker.loop import Stay

_STOP_PATIENCE_S = 60.0


class OtherWorker(NamedTuple):
    pid: int
    notices: Sequence[str]


def current_pool(store: Store, config: Config, with_gpus: bool = True) -> Pool:
    """Returns the running worker's pool, or else the one that a worker started now would have."""
    return worker_lock.pool_of_worker(store) or find_pool(config.pool, with_gpus)


def run_worker(store: Store, config: Config, stay: Stay, limits: Instructions) -> OtherWorker | None:
    from jobfit.queue.crashes import noting_crashes
    from jobfit.worker.logfile import start_logging
    from jobfit.worker.loop import Worker

    # A worker that is just coming or going holds the lock without answering.
    while not (pid := tell_worker(store, limits)):
        if lock := worker_lock.take_worker_lock(store.layout):
            start_logging(store.layout, to_terminal=stay != "one-round")
            with noting_crashes(store.layout):
                Worker(store, lock, stay, limits).run()
            return None
        time.sleep(0.02)
    if limits == Instructions():
        return OtherWorker(pid, ())
    return OtherWorker(pid, find_pool(limits.over(config.pool), with_gpus=False).notices)


def tell_worker(store: Store, instructions: Instructions) -> int | None:
    """Add to the running worker's instructions. Returns its pid, or None if none runs."""
    with store.transaction():
        if pid := worker_lock.worker_pid(store.layout):
            given = {name: value for name, value in instructions._asdict().items() if value is not None}
            worker_lock.instruct(store, pid, worker_lock.instructions_for(store, pid)._replace(**given))
    wake_worker(store.layout)
    return pid


def wait_for_worker_to_leave(layout: Layout, pid: int) -> None:
    deadline = time.monotonic() + _STOP_PATIENCE_S
    while worker_lock.worker_pid(layout) == pid:
        if time.monotonic() > deadline:
            raise UnavailableError(f"the worker (pid {pid}) does not answer. See {layout.own('worker.log')}.")
        time.sleep(0.01)
