"""Dependencies. A range of jobs waits at a gate, so N jobs after M others cost N + M rows, not N x M.

Triggers keep each gate's count of pending and broken edges as jobs change state. `settle` then carries a
gate's new status over to its jobs, which may change further gates. Call it before committing any change.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

from jobfit.model.ids import IdRange, merge_ranges, ranges_of
from jobfit.model.states import State
from jobfit.queue.changes import log_change
from jobfit.queue.jobs import Job, Selection, first_in_lane, select_ids
from jobfit.queue.lanes import NOTHING_TO_RUN
from jobfit.queue.schema import GATE_STATUS, edge_standing
from jobfit.queue.store import Store

Purpose = Literal["after", "gather", "children", "time"]

QUEUE_AGAIN = """state = CASE WHEN broken_gates THEN 'blocked' WHEN held THEN 'held' ELSE 'waiting' END,
    reason = CASE WHEN broken_gates THEN 'dependency' END, ended_at = CASE WHEN broken_gates THEN :now END"""
"""The assignments that put a job back in the queue. They need the parameter `now`."""


def add_gate(
    store: Store, first_job: int, last_job: int, purpose: Purpose, opens_at: float | None = None
) -> int:
    gate = _insert_gate(store, first_job, last_job, purpose, opens_at)
    log_change(store, "gate", gate)
    return gate


def add_edges(store: Store, gate: int, upstream: Selection, any_end: bool = False) -> None:
    for condition, values in upstream.clauses():
        jobs = f"SELECT id, state, {any_end:d} AS any_end FROM jobs WHERE {condition}"
        rows = f"SELECT id, {gate:d}, any_end, {edge_standing('state')} FROM ({jobs})"
        store.execute(f"INSERT OR IGNORE INTO edges {rows}", values)
    log_change(store, "gate", gate)


def describe(store: Store, gate: int) -> list[Any] | None:
    """For `restore` on another host."""
    row = store.execute(
        "SELECT first_job, last_job, purpose, opens_at FROM gates WHERE id = ?", (gate,)
    ).fetchone()
    edges = store.execute("SELECT upstream, any_end, standing FROM edges WHERE gate = ?", (gate,)).fetchall()
    return [*row, edges] if row else None


def restore(store: Store, gate: int, description: Sequence[Any]) -> None:
    """An edge keeps its described standing only if its upstream job is unknown here."""
    first_job, last_job, purpose, opens_at, edges = description
    if not store.value("SELECT 1 FROM gates WHERE id = ?", (gate,)):
        _insert_gate(store, first_job, last_job, purpose, opens_at)
    elif purpose != "children" or not store.value("SELECT owner FROM jobs WHERE id = ?", (first_job,)):
        return  # no other gate ever changes, and a parent's owner knows best
    store.execute("DELETE FROM edges WHERE gate = ?", (gate,))
    known = f"SELECT {edge_standing('state')} FROM jobs, (SELECT ?2 AS any_end) WHERE id = ?1"
    store.execute_many(f"INSERT INTO edges VALUES (?1, {gate:d}, ?2, coalesce(({known}), ?3))", edges)


def is_awaited(store: Store, first_job: int, last_job: int) -> bool:
    return bool(store.value("SELECT 1 FROM edges WHERE upstream BETWEEN ? AND ?", (first_job, last_job)))


def awaits_another_host(store: Store) -> bool:
    """Whether a job of this host waits for one that another host runs."""
    foreign = "SELECT 1 FROM edges JOIN jobs ON id = upstream WHERE gate = gates.id AND standing = 'pending'"
    waiting = "SELECT 1 FROM jobs WHERE id BETWEEN first_job AND last_job AND +state = 'waiting'"
    return bool(
        store.value(
            f"SELECT 1 FROM gates WHERE pending AND EXISTS ({waiting} AND owner IS NULL)"
            f" AND EXISTS ({foreign} AND +owner IS NOT NULL)"
        )
    )


def with_awaited(store: Store, ranges: Sequence[IdRange]) -> list[IdRange]:
    """These jobs, and all that must end before they can start."""
    found, latest, passed = list(ranges), ranges, set[int]()
    closed = "SELECT id FROM gates WHERE last_job >= ? AND first_job <= ? AND pending"
    pending = "SELECT upstream FROM edges WHERE gate = ? AND standing = 'pending'"
    while reached := {row[0] for ids in latest for row in store.execute(closed, ids)} - passed:
        passed |= reached
        latest = ranges_of(row[0] for gate in reached for row in store.execute(pending, (gate,)))
        found += latest
    return merge_ranges(found)


def note_states(store: Store, states: Iterable[tuple[int, State]]) -> None:
    """For upstream jobs that are not in this database, and so fire no trigger."""
    store.execute_many(f"UPDATE edges SET standing = {edge_standing('?2')} WHERE upstream = ?1", states)


def wait_for_children(store: Store, parent: int, children: Selection) -> None:
    add_edges(store, _children_gate(store, parent) or add_gate(store, parent, parent, "children"), children)


def release_children(store: Store, parent: int, step: int) -> None:
    """A step that runs again submits its children again, and must not wait for them first."""
    if gate := _children_gate(store, parent):
        query = "SELECT ?, first_job, last_job FROM batches WHERE parent = ? AND parent_step >= ?"
        ranges = store.execute(query, (gate, parent, step)).fetchall()
        store.execute_many("DELETE FROM edges WHERE gate = ? AND upstream BETWEEN ? AND ?", ranges)
        log_change(store, "gate", gate)


def awaited_jobs(
    store: Store,
    job_id: int,
    standing: Literal["pending", "broken"],
    limit: int = -1,
    purpose: Purpose | None = None,
) -> list[int]:
    """The jobs that this one still waits for, or is blocked by."""
    end_of_batch = "SELECT b.last_job FROM jobs JOIN batches b ON b.id = batch WHERE jobs.id = ?1"
    gates = (
        f"SELECT id FROM gates WHERE last_job BETWEEN ?1 AND ({end_of_batch}) AND first_job <= ?1"
        " AND purpose = coalesce(?4, purpose)"
    )
    query = f"SELECT upstream FROM edges WHERE gate IN ({gates}) AND standing = ?2 LIMIT ?3"
    return sorted({row[0] for row in store.execute(query, (job_id, standing, limit, purpose))})


def next_opening(store: Store) -> float | None:
    """For a job of this host."""
    own = "SELECT 1 FROM jobs WHERE id BETWEEN first_job AND last_job AND owner IS NULL"
    opens_at: float | None = store.value(
        f"SELECT opens_at FROM gates WHERE opens_at IS NOT NULL AND EXISTS ({own}) ORDER BY opens_at LIMIT 1"
    )
    return opens_at


def open_timed_gates(store: Store, now: float) -> None:
    """Also those whose jobs were all killed, which must not keep a worker alive."""
    unfinished = "SELECT 1 FROM jobs WHERE id BETWEEN first_job AND last_job AND +ended_at IS NULL"
    due = f"opens_at IS NOT NULL AND (opens_at <= ? OR NOT EXISTS ({unfinished}))"
    store.execute(f"UPDATE gates SET pending = 0, opens_at = NULL WHERE {due}", (now,))


def settle(store: Store) -> list[int]:
    """Block and free jobs, and complete those with nothing left to run. Returns those it unblocked."""
    changed = (
        f"SELECT id, first_job, last_job, applied, {GATE_STATUS} FROM gates WHERE applied != {GATE_STATUS}"
    )
    freed: list[int] = []
    while True:
        if gate := store.execute(f"{changed} LIMIT 1").fetchone():
            freed += _apply(store, *gate)
        elif jobs := first_in_lane(store, NOTHING_TO_RUN, 500):
            for job in jobs:
                complete(store, job, time.time())
        else:
            return freed


def complete(store: Store, job: Job, at: float) -> None:
    if job.spec.workspace and not job.owner:
        from jobfit.workspace.tidy import finish_job

        with contextlib.suppress(OSError):  # a file that stays costs room, but is no reason to fail
            finish_job(job.spec.workspace, any(step.temp for step in job.steps))
    store.execute(
        "UPDATE jobs SET state = 'done', reason = NULL, detail = NULL, in_flight = 0, kill_requested = 0,"
        " step = ?, lane = ?, ended_at = ? WHERE id = ?",
        (len(job.steps), NOTHING_TO_RUN, at, job.id),
    )


def _insert_gate(
    store: Store, first_job: int, last_job: int, purpose: Purpose, opens_at: float | None
) -> int:
    """Its id is the same on every host."""
    purposes = get_args(Purpose)
    gate = first_job * len(purposes) + purposes.index(purpose)
    store.execute(
        "INSERT INTO gates (id, first_job, last_job, purpose, opens_at, pending) VALUES (?, ?, ?, ?, ?, ?)",
        (gate, first_job, last_job, purpose, opens_at, opens_at is not None),
    )
    return gate


def _apply(store: Store, gate: int, first: int, last: int, before: str, after: str) -> list[int]:
    names = {"first": first, "last": last, "now": time.time()}
    in_range = "id BETWEEN :first AND :last"
    closed, broken = (after != "open") - (before != "open"), (after == "broken") - (before == "broken")
    store.execute("UPDATE gates SET applied = ? WHERE id = ?", (after, gate))
    store.execute(
        f"UPDATE jobs SET closed_gates = closed_gates + {closed:d}, broken_gates = broken_gates + {broken:d}"
        f" WHERE {in_range}",
        names,
    )
    store.changed_lanes.update(
        row[0] for row in store.execute(f"SELECT DISTINCT lane FROM jobs WHERE {in_range}", names)
    )
    if broken > 0:
        queued = "+state IN ('waiting', 'held') AND NOT in_flight"
        store.execute(f"UPDATE jobs SET {QUEUE_AGAIN} WHERE {in_range} AND {queued}", names)
    if broken >= 0:
        return []
    store.execute(
        f"UPDATE jobs SET {QUEUE_AGAIN} WHERE {in_range} AND +state = 'blocked' AND NOT broken_gates", names
    )
    return select_ids(store, Selection([(first, last)], ("waiting", "held")))


def _children_gate(store: Store, parent: int) -> int | None:
    gate: int | None = store.value(
        "SELECT id FROM gates WHERE last_job = ? AND purpose = 'children'", (parent,)
    )
    return gate
