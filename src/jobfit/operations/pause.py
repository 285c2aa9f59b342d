"""Suspends running jobs and lets them go on. Their keepers do the signalling."""

from __future__ import annotations

import time

from jobfit.keeper.records import pause_is_requested, read_record, request_pause
from jobfit.operations.children import with_descendants
from jobfit.operations.targets import Target
from jobfit.operations.workers import catch_up
from jobfit.settings.config import LOCAL, Config
from jobfit.state.attempts import Attempt, open_attempts
from jobfit.state.control import nudge_keeper, set_paused
from jobfit.state.jobs import get_job
from jobfit.state.store import Store

_PATIENCE_S = 5.0  # a process that is waiting for a disk stops only when the disk has answered


def pause(store: Store, config: Config, target: Target) -> int:
    """Returns when the processes on this machine have stopped, with how many jobs that was."""
    attempts = _request(store, config, target, paused=True)
    deadline = time.monotonic() + _PATIENCE_S
    for attempt in attempts:
        while attempt.cluster == LOCAL and _is_active(store, attempt) and time.monotonic() < deadline:
            time.sleep(0.01)
    return len(attempts)


def unpause(store: Store, config: Config, target: Target) -> int:
    return len(_request(store, config, target, paused=False))


def _request(store: Store, config: Config, target: Target, paused: bool) -> list[Attempt]:
    catch_up(store, config)
    changed = []
    with store.transaction():
        target = Target(with_descendants(store, target.ranges))
        for attempt in open_attempts(store):
            if not attempt.started_at or not target.holds(attempt.job):
                continue
            record = store.layout.record(attempt.job, attempt.serial)
            # The two differ if an earlier command was interrupted between them.
            if (pause_is_requested(record), get_job(store, attempt.job).state == "paused") != (
                paused,
                paused,
            ):
                request_pause(record, paused)
                set_paused(store, attempt.job, paused)
                changed.append(attempt)
    for attempt in changed:
        nudge_keeper(store, attempt)
    return changed


def _is_active(store: Store, attempt: Attempt) -> bool:
    import psutil

    record = read_record(store.layout.record(attempt.job, attempt.serial))
    if record is None:
        return True  # its order is on the way to a keeper
    if not record.start or record.exit or not record.start.keeper.is_alive():
        return False
    still = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
    try:
        processes = psutil.Process(record.start.pid).children(recursive=True)
        return not processes or any(process.status() not in still for process in processes)
    except psutil.Error:
        return True
