"""The changes that users make to the queue: hold, release, priority, kill, pause and resume."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable

from jobfit.keeper.records import nudge, read_record, request_stop, void_attempt
from jobfit.model.errors import InputError
from jobfit.model.states import SUCCEEDED
from jobfit.settings.config import LOCAL
from jobfit.state import gates
from jobfit.state.attempts import Attempt, open_attempts
from jobfit.state.batches import get_batch
from jobfit.state.documents import encode_spec, save_plan
from jobfit.state.jobs import Job, Selection, get_job
from jobfit.state.lanes import lane_for
from jobfit.state.layout import Layout
from jobfit.state.outcomes import close_attempt
from jobfit.state.ownership import take
from jobfit.state.store import Store


def set_held(store: Store, selection: Selection, held: bool) -> int:
    """A job that is running or blocked is held once it would wait again. Returns how many changed."""
    queued, wanted = ("waiting", "held") if held else ("held", "waiting")
    state = f"CASE WHEN state = '{queued}' AND NOT in_flight THEN '{wanted}' ELSE state END"
    unended = "(+ended_at IS NULL OR +state = 'blocked')"
    count = _update(store, selection, f"held = {held:d}, state = {state}", f"held != {held:d} AND {unended}")
    if held and count:
        _withdraw_held(store)
    return count


def set_priority(store: Store, selection: Selection, priority: int) -> int:
    return _update(store, selection, f"priority = {priority:d}", "+state NOT IN ('done', 'skipped')")


def request_kill(store: Store, selection: Selection) -> int:
    """Jobs with no open attempt are killed at once; the others when their attempt is closed."""
    killed = f"state = 'killed', reason = NULL, detail = NULL, ended_at = {time.time():f}"
    queued = _update(store, selection, killed, "+state IN ('waiting', 'held', 'blocked') AND NOT in_flight")
    return queued + _update(store, selection, "kill_requested = 1", "in_flight")


def stop_doomed(store: Store) -> list[Attempt]:
    """Tell every open attempt of a killed job to end, and return them. Saying it again is harmless."""
    doomed = open_attempts(store, only_doomed=True)
    for attempt in doomed:
        record = store.layout.record(attempt.job, attempt.serial)
        if os.path.exists(record) or not void_attempt(record, "killed", store.layout.host_name):
            request_stop(record, "killed")
            nudge_keeper(store.layout, attempt)
    return doomed


def nudge_keeper(layout: Layout, attempt: Attempt) -> None:
    """A keeper on another machine finds its stop or pause file by itself."""
    if attempt.cluster == LOCAL:
        nudge(layout.record(attempt.job, attempt.serial))


def set_paused(store: Store, job_id: int, paused: bool) -> None:
    before, after = ("running", "paused") if paused else ("paused", "running")
    store.execute("UPDATE jobs SET state = ? WHERE id = ? AND state = ?", (after, job_id, before))


def mark_replaced(store: Store, job_ids: Iterable[int], batch_id: int) -> None:
    """A blocked job must not come back to life in a workspace that is now another's."""
    job_ids = list(job_ids)
    for job in (get_job(store, job_id) for job_id in job_ids) if store.layout.is_shared else ():
        if (job.owner or job.state not in SUCCEEDED) and not take(store, job):
            raise InputError(
                f"another host has just resumed job {job.id}, and two jobs cannot share a workspace."
                " Wait for it, kill it, or choose another --out."
            )
    state = "CASE state WHEN 'blocked' THEN 'killed' ELSE state END"
    query = f"UPDATE jobs SET replaced_by = {batch_id:d}, state = {state} WHERE id = ?"
    store.execute_many(query, ((job_id,) for job_id in job_ids))


def revive(store: Store, job: Job) -> bool:
    """Queue an ended job again on this host, with the plan, values and step that `job` now has.

    False if another host has resumed it first.
    """
    if store.layout.is_shared and not take(store, get_job(store, job.id)):
        return False
    gates.release_children(store, job.id, job.step)
    store.execute(
        f"UPDATE jobs SET {gates.QUEUE_AGAIN}, detail = NULL, plan = :plan, spec = :spec, step = :step,"
        " outputs = :outputs, lane = :lane, miss_bytes = :miss_bytes, retries_used = 0, restarts_used = 0"
        " WHERE id = :id",
        {
            **job._asdict(),
            "plan": save_plan(store, job.plan),
            "spec": encode_spec(job.spec, job.name),
            "outputs": json.dumps(job.outputs[: job.step]),
            "lane": lane_for(
                store, get_batch(store, job.batch), job.steps, job.step, job.miss_bytes is not None
            ),
            "now": time.time(),
        },
    )
    return True


def _withdraw_held(store: Store) -> None:
    """From convoys, and from the queues of schedulers and pilots."""
    for attempt in open_attempts(store):
        if attempt.started_at or not get_job(store, attempt.job).held:
            continue
        path = store.layout.record(attempt.job, attempt.serial)
        if void_attempt(path, "withdrawn", store.layout.host_name) and (record := read_record(path)):
            close_attempt(store, attempt.job, attempt.serial, record)


def _update(store: Store, selection: Selection, assignments: str, only: str) -> int:
    return sum(
        store.execute(f"UPDATE jobs SET {assignments} WHERE {condition} AND {only}", values).rowcount
        for condition, values in selection.clauses()
    )
