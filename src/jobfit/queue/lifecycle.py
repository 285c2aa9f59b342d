"""A job's life."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from jobfit.formats.plans import encode_spec
from jobfit.formats.records import Start
from jobfit.model.plan import LOCAL, Plan
from jobfit.model.states import State
from jobfit.model.text import as_unicode
from jobfit.queue.attempts import (
    Intent,
)
from jobfit.queue.batches import Batch
from jobfit.queue.jobs import (
    Job,
    NewJob,
    Selection,
    add_counts,
)
from jobfit.queue.lanes import lane_for
from jobfit.queue.plans import save_plan
from jobfit.queue.store import Store


def begin_attempt(store: Store, job: Job, intent: Intent) -> None:
    """Its serial is the job's plus one. Commit this before anything can win that record."""
    running = intent.started_at is not None
    command = intent.command[:_LONGEST_COMMAND] + "..." * (len(intent.command) > _LONGEST_COMMAND)
    what = (
        intent.backend,
        job.id,
        job.serial + 1,
        job.step,
        intent.cluster,
        as_unicode(job.next_step.kind),
        as_unicode(command),
    )
    grant = (*intent.grant[:3], ",".join(intent.gpu_ids) or None, intent.why)
    products = json.dumps(intent.products) if intent.products else None
    host = store.layout.host_name if running else None
    store.execute(
        "INSERT INTO attempts (backend, job, serial, step, cluster, kind, command, millicpus, memory_bytes,"
        " disk_bytes, gpu_ids, why, input_bytes, expected_s, products, host, started_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*what, *grant, intent.input_bytes, intent.expected_s, products, host, intent.started_at),
    )
    opened = "UPDATE jobs SET serial = serial + 1, in_flight = 1, detail = NULL"
    if running:
        store.execute(f"{opened}, state = 'running', reason = NULL WHERE id = ?", (job.id,))
    else:
        reason = "cpus" if intent.cluster == LOCAL else "cluster"
        store.execute(f"{opened}, state = 'waiting', reason = ? WHERE id = ?", (reason, job.id))


def mark_started(store: Store, job_id: int, serial: int, start: Start) -> None:
    """An attempt that was queued elsewhere has begun."""
    store.execute(
        "UPDATE attempts SET host = ?, started_at = ?, cluster_id = coalesce(?, cluster_id)"
        " WHERE job = ? AND serial = ? AND outcome IS NULL",
        (start.host, start.at, start.cluster_id, job_id, serial),
    )
    store.execute(
        "UPDATE jobs SET state = 'running', reason = NULL, detail = NULL"
        " WHERE id = ? AND serial = ? AND in_flight AND state = 'waiting'",
        (job_id, serial),
    )


def end_job(
    store: Store,
    job: Job,
    state: State,
    reason: str | None = None,
    detail: str | None = None,
    at: float | None = None,
) -> None:
    store.execute(
        "UPDATE jobs SET state = ?, reason = ?, detail = ?, ended_at = ?, in_flight = 0, kill_requested = 0"
        " WHERE id = ?",
        (state, reason, detail and as_unicode(detail), at or time.time(), job.id),
    )


def request_kill(store: Store, selection: Selection) -> int:
    """Jobs with no open attempt are killed at once; the others when their attempt is closed."""
    killed = f"state = 'killed', reason = NULL, detail = NULL, ended_at = {time.time():f}"
    queued = _update(store, selection, killed, "+state IN ('waiting', 'held', 'blocked') AND NOT in_flight")
    return queued + _update(store, selection, "kill_requested = 1", "in_flight")


def set_paused(store: Store, job_id: int, paused: bool) -> None:
    before, after = ("running", "paused") if paused else ("paused", "running")
    store.execute("UPDATE jobs SET state = ? WHERE id = ? AND state = ?", (after, job_id, before))


def add_jobs(
    store: Store, batch: Batch, plan: Plan, first_id: int, jobs: Iterable[NewJob], priority: int, held: bool
) -> None:
    """A job whose every step is finished already is `skipped`."""
    plan_id, now = save_plan(store, plan), time.time()
    queued: State = "held" if held else "waiting"
    counts: Counter[State] = Counter()
    lanes: dict[tuple[str | None, int], int] = {}

    def rows() -> Iterator[tuple[Any, ...]]:
        for job_id, (spec, finished) in enumerate(jobs, first_id):
            step = len(finished)
            key = (spec.step.kind if spec.step else None, step)
            if key not in lanes:
                lanes[key] = lane_for(store, batch, spec.steps(plan), step)
            skipped = 0 < step == len(plan.steps)
            state: State = "skipped" if skipped else queued
            counts[state] += 1
            name = as_unicode(spec.name)
            outputs, ended_at = json.dumps(finished) if finished else None, now if skipped else None
            yield job_id, name, encode_spec(spec, name), state, lanes[key], step, outputs, ended_at

    store.execute_many(
        "INSERT INTO jobs (batch, plan, priority, held, id, name, spec, state, lane, step, outputs, ended_at)"
        f" VALUES ({batch.id:d}, {plan_id:d}, {priority:d}, {held:d}, ?, ?, ?, ?, ?, ?, ?, ?)",
        rows(),
    )
    add_counts(store, {(batch.id, state): count for state, count in counts.items()})


def _update(store: Store, selection: Selection, assignments: str, only: str) -> int:
    return sum(
        store.execute(f"UPDATE jobs SET {assignments} WHERE {condition} AND {only}", values).rowcount
        for condition, values in selection.clauses()
    )


_LONGEST_COMMAND = 4000
