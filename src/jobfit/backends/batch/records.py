"""Reads the records of steps on clusters while no worker runs, so that `status` is true between rounds.

An ending that a scheduler may have caused is left open: only a worker asks schedulers.
"""

from __future__ import annotations

from jobfit.formats.records import Exit, read_record
from jobfit.queue import gates
from jobfit.queue.arrays import clusters_in_use
from jobfit.queue.attempts import Attempt, open_attempts
from jobfit.queue.lifecycle import mark_started
from jobfit.queue.outcomes import close_attempt
from jobfit.queue.store import Store
from jobfit.queue.worker_lock import worker_is_running

_FIRST_SIGNAL_CODE = 128


def read_cluster_records(store: Store) -> None:
    """It makes its own transaction, and only if there is news."""
    clusters = clusters_in_use(store)
    news = []
    for attempt in open_attempts(store) if clusters else ():
        record = (
            read_record(store.layout.record(attempt.job, attempt.serial))
            if attempt.cluster in clusters
            else None
        )
        if record and record.start:
            is_over = record.exit is not None and _is_its_own_doing(record.exit, attempt)
            if is_over or attempt.started_at is None:
                news.append((attempt, record, record.start, is_over))
    if not news:
        return
    with store.transaction():
        if worker_is_running(store.layout):
            return
        for attempt, record, start, is_over in news:
            mark_started(store, attempt.job, attempt.serial, start)
            if is_over:
                close_attempt(store, attempt.job, attempt.serial, record)
        gates.settle(store)


def _is_its_own_doing(ending: Exit, attempt: Attempt) -> bool:
    if ending.succeeded or ending.skipped or ending.error:
        return True
    may_have_met_a_limit = 0 < attempt.memory_bytes < 2 * (ending.virtual_bytes or 0)
    plain_code = ending.exit_code is not None and ending.exit_code < _FIRST_SIGNAL_CODE
    return plain_code and not (ending.stop or ending.memory_evidence or may_have_met_a_limit)
