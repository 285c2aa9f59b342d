"""Starts this host's worker when it is needed, and stands in for it when it is not there."""

from __future__ import annotations

import os
import sys
import time

from jobfit.model.errors import UnavailableError
from jobfit.settings.config import Config
from jobfit.settings.pool import Pool, find_pool
from jobfit.state import presence
from jobfit.state.layout import Layout
from jobfit.state.presence import Instructions, wake_worker, worker_is_running
from jobfit.state.store import Store

_STOP_PATIENCE_S = 60.0


def enclosing_attempt(layout: Layout) -> tuple[int, int] | None:
    """The job id and serial, if this process is part of an attempt of this very queue."""
    record = os.environ.get("JOBFIT_RECORD", "")
    job_id, _, serial = os.path.basename(record).partition(".")
    if job_id.isdecimal() and serial.isdecimal() and record == layout.record(int(job_id), int(serial)):
        return int(job_id), int(serial)
    return None


def ensure_worker(layout: Layout) -> bool:
    """Wake the worker, or start one. True if it was started. Commit first."""
    # A worker started from inside a job would be ended with it.
    if wake_worker(layout) or enclosing_attempt(layout) or not (post := presence.take_post(layout)):
        return False
    import subprocess

    from jobfit.settings.config import config_path

    try:
        with open(
            layout.own("worker.log"), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as log:
            # It gets none of the caller's descriptors, or `$(jobfit submit)` and ssh would wait for it.
            process = subprocess.Popen(
                [sys.executable, "-m", "jobfit.worker", *map(str, post)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=post,
                cwd="/",
                env={**os.environ, "JOBFIT_STATE_DIR": layout.root, "JOBFIT_CONFIG": config_path()},
                start_new_session=True,
            )
        post.sign(process.pid)
        process.returncode = 0  # it is meant to outlive this process
    except OSError as error:
        raise UnavailableError(
            f"cannot start a worker: {error}. The jobs are queued; run `jobfit worker`."
        ) from None
    finally:
        post.close()
    return True


def catch_up(store: Store, config: Config) -> None:
    """With no worker, read the records of attempts that have ended since the last one left."""
    if store.layout.is_shared:
        from jobfit.state.exchange import exchange

        exchange(store)
    if worker_is_running(store.layout):
        return
    from jobfit.state.cluster_records import read_cluster_records
    from jobfit.state.recovery import needs_recovery, recover

    if needs_recovery(store):
        ceiling_bytes = find_pool(config.pool, with_gpus=False).memory_bytes
        with store.transaction():
            if not worker_is_running(store.layout):
                recover(store, ceiling_bytes)
    read_cluster_records(store)


def current_pool(store: Store, config: Config, with_gpus: bool = True) -> Pool:
    """The running worker's, else the one that a worker started now would have."""
    return presence.pool_of_worker(store) or find_pool(config.pool, with_gpus)


def tell_worker(store: Store, wishes: Instructions) -> int | None:
    """Add to the running worker's instructions. Returns its pid, or None if none runs."""
    with store.transaction():
        if pid := presence.worker_pid(store.layout):
            given = {name: value for name, value in wishes._asdict().items() if value is not None}
            presence.instruct(store, pid, presence.instructions_for(store, pid)._replace(**given))
    wake_worker(store.layout)
    return pid


def wait_for_worker_to_leave(layout: Layout, pid: int) -> None:
    deadline = time.monotonic() + _STOP_PATIENCE_S
    while presence.worker_pid(layout) == pid:
        if time.monotonic() > deadline:
            raise UnavailableError(f"the worker (pid {pid}) does not answer. See {layout.own('worker.log')}.")
        time.sleep(0.01)
