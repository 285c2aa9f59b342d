"""A job's life. Every change of a job's state is one of the transitions here.

    Transition      From                         To
    jobs.add_jobs                                waiting, held, or skipped if every step is finished
    begin_attempt   waiting                      running, or waiting with an attempt that is queued
    mark_started    waiting, attempt queued      running
    requeue         any, its attempt closed      waiting, held or blocked
    recheck         any with a workspace         waiting to be checked, once no attempt is open
    pass_check      waiting to be checked        waiting at its first step that is out of date
    complete        no step or child left        done or skipped, by way of waiting if there is tidying to do
    end_job         any, its attempt closed      skipped, failed, killed or lost
    take_back       done or skipped              failed or retried, as it did not make what a later job names
    set_held        waiting or held              held or waiting
    set_paused      running or paused            paused or running
    request_kill    waiting, held or blocked     killed; with an open attempt, when that is closed
    mark_replaced   blocked                      killed
    settle          waiting, held or blocked     blocked if a gate is broken, else waiting or held
    copy_jobs       any                          what the host that owns the job has published

`outcomes` chooses the transition that follows an attempt. `settle` runs before every commit, and triggers
keep the counts and the gates, so a caller has nothing more to remember. Nothing here touches a file.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jobfit.model.ids import ranges_of
from jobfit.model.states import FAILED, RESUMABLE, State
from jobfit.queue.attempts import Intent, add_attempt, attempts_of, attempts_so_far, note_start
from jobfit.queue.batches import StoredBatch, child_batches, get_batch, is_halted
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import (
    OWN,
    Outputs,
    Selection,
    StoredJob,
    first_in_lane,
    get_job,
    select_ids,
    update_jobs,
)
from jobfit.queue.lanes import CHECKING, NO_LANE, NOTHING_TO_RUN, TIDYING, lane_for
from jobfit.queue.order import gates
from jobfit.queue.secrets import shown_text

if TYPE_CHECKING:
    from jobfit.formats.records import Start

_QUEUED = """state = CASE WHEN broken_gates THEN 'blocked' WHEN held THEN 'held' ELSE 'waiting' END,
    reason = CASE WHEN broken_gates THEN 'dependency' END, ended_at = CASE WHEN broken_gates THEN :now END"""
_HELD_FOR_FAILURES = 2
_CAN_BE_STOPPED = f"NOT in_flight AND +lane != {TIDYING}"


def give_new_jobs(store: Store, batch: StoredBatch, host: str) -> None:
    """Gives a batch to another host. Call it in the transaction that adds the batch."""
    from jobfit.queue.sharing.peers import meet

    meet(store, host)
    store.execute("UPDATE jobs SET owner = ?, lane = ? WHERE id BETWEEN ? AND ?", (host, NO_LANE, *batch.ids))


def begin_attempt(store: Store, job: StoredJob, intent: Intent) -> None:
    """Stores the intent to run the job's next attempt. Commit this before anything can win its record."""
    add_attempt(store, job, intent)
    state = "waiting" if intent.started_at is None else "running"
    # Assigning a state runs its triggers and rewrites its index, even if it stays the same.
    change = "" if state == job.state == "waiting" else f"state = '{state}', ended_at = NULL, "
    store.execute(
        f"UPDATE jobs SET {change}step = ?, serial = serial + 1, in_flight = 1, reason = NULL,"
        " detail = NULL, check_to = NULL WHERE id = ?",
        (job.step, job.id),
    )


def mark_started(store: Store, job_id: int, serial: int, start: Start) -> None:
    note_start(store, job_id, serial, start)
    store.execute(
        "UPDATE jobs SET state = 'running', reason = NULL, detail = NULL"
        " WHERE id = ? AND serial = ? AND in_flight AND state = 'waiting'",
        (job_id, serial),
    )


def requeue(store: Store, job: StoredJob) -> None:
    """The job waits again, at the step and with the counts of attempts that `job` has."""
    missed = job.miss_bytes is not None
    lane = NO_LANE if job.owner else lane_for(store, get_batch(store, job.batch), job.steps, job.step, missed)
    lane = lane if job.owner or job.check_to is None else CHECKING
    store.execute(
        f"UPDATE jobs SET {_QUEUED}, detail = NULL, in_flight = 0, lane = :lane, step = :step,"
        " check_to = :check_to,"
        " retries_used = :retries_used, restarts_used = :restarts_used, miss_bytes = :miss_bytes"
        " WHERE id = :id",
        {**job._asdict(), "lane": lane, "now": time.time()},
    )


def recheck(store: Store, job: StoredJob, most: int) -> None:
    """Has the job checked again, keeping at most `most` steps. An open attempt of a later one is void."""
    job = job._replace(check_to=most if job.check_to is None else min(most, job.check_to))
    if job.in_flight or job.state in RESUMABLE:
        store.execute("UPDATE jobs SET check_to = ? WHERE id = ?", (job.check_to, job.id))
    else:
        requeue(store, job)


def pass_check(store: Store, job: StoredJob, finished: Outputs) -> None:
    """Queues a checked job at its first step that is out of date. With none, `settle` then completes it.

    A job that goes back keeps its counts of attempts, or a step that always fails would be tried for ever.
    """
    store.execute("UPDATE jobs SET outputs = ? WHERE id = ?", (json.dumps(finished), job.id))
    if len(finished) > job.step:
        job = job._replace(retries_used=0, restarts_used=0)
    if len(finished) != job.step:
        job = job._replace(step=len(finished), miss_bytes=None)
    requeue(store, job._replace(check_to=None))


def complete(store: Store, job: StoredJob, at: float) -> None:
    """Ends a job as done or skipped. One with files to delete or to record first waits to be tidied."""
    must_tidy = (
        job.spec.workspace
        and not job.owner
        and job.lane != TIDYING
        and (
            job.plan.frees_temp
            or any(step.temp for step in job.steps)
            or child_batches(store, job.id, job.id)
        )
    )
    state = "skipped" if job.spec.workspace and not attempts_so_far(store, job) else "done"
    ending = ("waiting", TIDYING, None) if must_tidy else (state, NOTHING_TO_RUN, at)
    store.execute(
        "UPDATE jobs SET state = ?, lane = ?, ended_at = ?, step = ?, reason = NULL, detail = NULL,"
        " in_flight = 0, kill_requested = 0 WHERE id = ?",
        (*ending, len(job.steps), job.id),
    )


def complete_at_once(store: Store, job_id: int, serial: int, at: float) -> bool:
    """Ends a job with no workspace whose last step has succeeded, unless it has children to wait for."""
    query = (
        f"UPDATE jobs SET state = 'done', lane = {NOTHING_TO_RUN}, ended_at = ?, step = step + 1,"
        " reason = NULL, detail = NULL, in_flight = 0, kill_requested = 0"
        " WHERE id = ? AND serial = ? AND in_flight AND NOT closed_gates AND owner IS NULL"
    )
    return bool(store.execute(query, (at, job_id, serial)).rowcount)


def end_job(
    store: Store,
    job: StoredJob,
    state: State,
    reason: str | None = None,
    detail: str | None = None,
    at: float | None = None,
) -> None:
    store.execute(
        "UPDATE jobs SET state = ?, reason = ?, detail = ?, ended_at = ?, miss_bytes = ?, in_flight = 0,"
        " kill_requested = 0 WHERE id = ?",
        (state, reason, detail and shown_text(store, job, detail), at or time.time(), job.miss_bytes, job.id),
    )
    if state in FAILED and is_halted(store, batch := get_batch(store, job.batch)):
        store.has_halted |= bool(set_held(store, Selection([batch.ids], owner=OWN), True, for_failures=True))


def take_back(store: Store, job: StoredJob, step: int, back_to: int, why: str) -> bool:
    """Turns a step's success into a failure. Returns whether it had a retry left, and so is queued again.

    The job goes on from the step `back_to`, now or when it is resumed.
    """
    attempts = [attempt for attempt in attempts_of(store, job.id) if attempt.step == step]
    store.execute_many(
        "UPDATE attempts SET outcome = 'failed', reason = 'exit', detail = ? WHERE job = ? AND serial = ?",
        [(shown_text(store, job, why), job.id, last.serial) for last in attempts[-1:]],
    )
    failures = sum(attempt.outcome == "failed" for attempt in attempts)
    if not (is_retried := bool(attempts) and failures < job.steps[step].retries):
        outputs = json.dumps(job.outputs[:step])
        store.execute("UPDATE jobs SET step = ?, outputs = ? WHERE id = ?", (step, outputs, job.id))
        end_job(store, job, "failed", "exit", why)
    recheck(store, get_job(store, job.id), back_to)
    return is_retried


def set_held(store: Store, selection: Selection, held: bool, for_failures: bool = False) -> int:
    """Holds or releases jobs, and returns how many. One that runs or is blocked is held once it would wait.

    A hold or release for `--max-failures` leaves the user's own holds alone.
    """
    queued, wanted = ("waiting", "held") if held else ("held", "waiting")
    state = f"CASE WHEN state = '{queued}' AND {_CAN_BE_STOPPED} THEN '{wanted}' ELSE state END"
    mark = held * (_HELD_FOR_FAILURES if for_failures else 1)
    differs = f"held = {_HELD_FOR_FAILURES - mark}" if for_failures else f"held != {mark}"
    unended = f"{differs} AND (+ended_at IS NULL OR +state = 'blocked')"
    return update_jobs(store, selection, f"state = {state}, held = {mark}", unended)


def set_paused(store: Store, job_id: int, paused: bool) -> None:
    before, after = ("running", "paused") if paused else ("paused", "running")
    store.execute("UPDATE jobs SET state = ? WHERE id = ? AND state = ?", (after, job_id, before))


def request_kill(store: Store, selection: Selection) -> int:
    """Kills the waiting jobs, and marks those with an open attempt to be killed. Returns how many."""
    killed = f"state = 'killed', reason = NULL, detail = NULL, ended_at = {time.time():f}"
    queued = f"+state IN ('waiting', 'held', 'blocked') AND {_CAN_BE_STOPPED}"
    count = update_jobs(store, selection, killed, queued)
    return count + update_jobs(store, selection, "kill_requested = 1", "in_flight")


def mark_replaced(store: Store, job_ids: Iterable[int], batch_id: int) -> None:
    """Notes that a later batch has these jobs' workspaces, and kills those that are blocked."""
    replaced = Selection(ranges_of(sorted(job_ids)))
    update_jobs(store, replaced, "state = 'killed'", "state = 'blocked'")
    update_jobs(store, replaced, f"replaced_by = {batch_id:d}", "1")


def settle(store: Store) -> list[int]:
    """Carries the gates' changes over to their jobs, which may change more gates. Returns those unblocked."""
    freed: list[int] = []
    while True:
        if change := gates.take_change(store):
            freed += _follow_gate(store, change)
        elif jobs := first_in_lane(store, NOTHING_TO_RUN, 500):
            for job in jobs:
                complete(store, job, time.time())
        else:
            return freed


def _follow_gate(store: Store, change: gates.GateChange) -> list[int]:
    if change.broken:
        stale = (
            "+state IN ('waiting', 'held')"
            if change.broken > 0
            else "+state = 'blocked' AND NOT broken_gates"
        )
        store.execute(
            f"UPDATE jobs SET {_QUEUED} WHERE id BETWEEN :first AND :last AND NOT in_flight AND {stale}",
            {"first": change.ids[0], "last": change.ids[1], "now": time.time()},
        )
    return select_ids(store, Selection([change.ids], ("waiting", "held"))) if change.broken < 0 else []


def copy_jobs(store: Store, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Stores rows of another host. Follow it with `settle` and `settle_copies`."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns if name != "id")
    store.execute_many(
        f"INSERT INTO jobs ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        f" ON CONFLICT (id) DO UPDATE SET {updates}",
        rows,
    )


def settle_copies(store: Store, job_ids: Iterable[int]) -> None:
    """Blocks or frees other hosts' jobs by the gates here, which may know more than their owners did."""
    store.execute_many(
        f"UPDATE jobs SET {_QUEUED} WHERE id = :id AND NOT in_flight"
        " AND +state IN ('waiting', 'held', 'blocked') AND (state = 'blocked') != (broken_gates > 0)",
        ({"id": job_id, "now": time.time()} for job_id in job_ids),
    )
