"""Runs this host's worker in the foreground, or gives instructions to the one that runs."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from jobfit.model.errors import UnavailableError
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.worker_jobs import call_workers
from jobfit.queue import worker_lock
from jobfit.queue.db.store import Store
from jobfit.queue.worker_lock import Instructions, Mode, wake_worker
from jobfit.settings.pool import find_pool

if TYPE_CHECKING:
    from jobfit.worker.loop import Stay

_STOP_PATIENCE_S = 60.0


def run_worker(
    queue: OpenQueue, stay: Stay, cpus: float | None, memory_bytes: int | None, disk_bytes: int | None
) -> None:
    """Becomes the worker until it leaves. If one runs already, hands it the limits and says so."""
    from jobfit.queue.crashes import noting_crashes
    from jobfit.worker.logfile import start_logging
    from jobfit.worker.loop import Worker

    store, config, limits = queue.store, queue.config, Instructions("run", cpus, memory_bytes, disk_bytes)
    call_workers(store, config, has_news=False)
    # A worker that is just coming or going holds the lock without answering.
    while not (pid := _tell_worker(store, limits)):
        if lock := worker_lock.take_worker_lock(store.layout):
            start_logging(store.layout, to_terminal=stay != "one-round")
            with noting_crashes(store.layout):
                Worker(store, lock, stay, limits).run()
            return
        time.sleep(0.02)
    has_limits = limits != Instructions()
    for notice in find_pool(limits.over(config.pool), with_gpus=False).notices if has_limits else ():
        queue.tell(notice)
    queue.tell(f"a worker is already running (pid {pid})" + "; it was handed the limits" * has_limits)


def _tell_worker(store: Store, instructions: Instructions) -> int | None:
    """Adds to the running worker's instructions. Returns its pid, or None if none runs."""
    with store.transaction():
        if pid := worker_lock.worker_pid(store.layout):
            given = {name: value for name, value in instructions._asdict().items() if value is not None}
            worker_lock.instruct(store, pid, worker_lock.instructions_for(store, pid)._replace(**given))
    wake_worker(store.layout)
    return pid


def end_worker(
    store: Store, mode: Mode, cpus: float | None, memory_bytes: int | None, disk_bytes: int | None
) -> int | None:
    """Tells the worker to drain or stop, and waits for a stop. Returns its pid, or None if none runs."""
    layout, pid = store.layout, _tell_worker(store, Instructions(mode, cpus, memory_bytes, disk_bytes))
    deadline = time.monotonic() + _STOP_PATIENCE_S
    while pid and mode == "stop" and worker_lock.worker_pid(layout) == pid:
        if time.monotonic() > deadline:
            raise UnavailableError(f"the worker (pid {pid}) does not answer. See {layout.own('worker.log')}.")
        time.sleep(0.01)
    return pid
