"""Turns this host's changes into the pages of its view, and another host's pages into rows here.

Those rows are copies: they have an `owner`, so nothing here starts them, while every query sees them. Of two
rows for one job, that of the later tenure counts, and within a tenure that of its owner. What follows from
dependencies is not copied. Each host has every gate, and works that out from what it knows.
"""

from __future__ import annotations

import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from jobfit.formats.plans import plan_from_json, plan_to_json
from jobfit.formats.views import Page
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import Run
from jobfit.queue import gates, schema
from jobfit.queue.attempts import Attempt
from jobfit.queue.batches import Batch, add_batch, get_batch
from jobfit.queue.changes import Change, changes_after, log_change, logged_value
from jobfit.queue.history import add_run, edition
from jobfit.queue.jobs import Job, add_counts, get_job
from jobfit.queue.leftovers import set_leftover
from jobfit.queue.outcomes import change_owner
from jobfit.queue.peers import Peer, presence_from_json
from jobfit.queue.plans import load_environment, load_plan, save_environment, save_plan
from jobfit.queue.store import Store

_PAGE = 900  # an old SQLite takes 999 parameters
_LEADING = ("id", "batch", "plan", "state", "serial", "owner", "tenure")
_COLUMNS = (
    *_LEADING,
    *(name for name in Job._fields if name not in _LEADING and not name.endswith("_gates")),
)
_ID, _BATCH, _PLAN, _STATE, _SERIAL, _OWNER, _TENURE = range(len(_LEADING))
_UPSERT = (
    f"INSERT INTO jobs ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
    f" ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _COLUMNS[1:])}"
)
_ATTEMPT_COLUMNS = ", ".join(Attempt._fields)


def pages_after(store: Store, number: int) -> Iterator[tuple[int, Page]]:
    for changes in changes_after(store, number, _PAGE):
        yield changes[-1].number, _page(store, changes)


def _page(store: Store, changes: Sequence[Change]) -> Page:
    numbers = {change.key: change.number for change in changes if change.topic == "job"}
    jobs = _among(store, f"SELECT {', '.join(_COLUMNS)} FROM jobs WHERE id", list(numbers))
    begun = [row[_ID] for row in jobs if row[_SERIAL]]
    batches = [get_batch(store, batch_id) for batch_id in {row[_BATCH] for row in jobs}]
    return {
        "version": schema.VERSION,
        "numbers": [numbers[row[_ID]] for row in jobs],
        "jobs": jobs,
        "attempts": _among(store, f"SELECT {_ATTEMPT_COLUMNS} FROM attempts WHERE job", begun),
        "batches": [{**b._asdict(), "out": b.out and os.fsdecode(b.out)} for b in batches],
        "plans": {plan: plan_to_json(load_plan(store, plan)) for plan in {row[_PLAN] for row in jobs}},
        "environments": {e: load_environment(store, e) for e in {batch.environment for batch in batches}},
        "others": [
            change._replace(value=json.dumps(gates.describe(store, change.key)))
            if change.topic == "gate"
            else change
            for change in changes
            if change.topic != "job"
        ],
    }


class Copier:
    """Takes in one host's pages, in their order. Call `finish` before anything else looks at the queue."""

    def __init__(self, store: Store, peer: Peer) -> None:
        self._store = store
        self.peer = peer
        self.has_copied_jobs = False
        self._gates: dict[int, Any] = {}
        self._unsure: list[int] = []
        self._given: list[int] = []
        self._has_learned = False

    def copy(self, page: Page, seen: int) -> None:
        """What changed after `seen`."""
        if page["version"] > schema.VERSION:
            raise ValueError("it was written by a newer jobfit")
        rows = [row for number, row in zip(page["numbers"], page["jobs"], strict=True) if number > seen]
        if rows:
            self._copy_jobs(page, rows)
        for change in map(Change._make, page["others"]):
            if change.number > seen:
                self._copy_other(change)

    def finish(self) -> None:
        store = self._store
        for gate, description in self._gates.items():  # last, so that the jobs at both ends are here
            if description:
                gates.restore(store, gate, description)
        for job_id in self._given:
            job = get_job(store, job_id)
            change_owner(store, job, store.layout.host, job.tenure)
        if self._has_learned:
            store.set_meta("history_edition", edition(store) + 1)

    def agree_with_gates(self) -> None:
        """Once the gates are settled. The owner may know less than this host of what its jobs wait for."""
        self._store.execute_many(
            f"UPDATE jobs SET {gates.QUEUE_AGAIN} WHERE id = :id AND NOT in_flight"
            " AND +state IN ('waiting', 'held', 'blocked') AND (state = 'blocked') != (broken_gates > 0)",
            ({"id": job_id, "now": time.time()} for job_id in self._unsure),
        )

    def _copy_jobs(self, page: Page, rows: list[list[Any]]) -> None:
        store, ids = self._store, [row[_ID] for row in rows]
        known = dict(_among(store, "SELECT id, tenure FROM jobs WHERE id", ids))
        gone = dict(_among(store, "SELECT key, value FROM changes WHERE topic = 'gone' AND key", ids))
        tenures = {**{job_id: json.loads(value)[0] + 1 for job_id, value in gone.items()}, **known}
        # A row with an owner is of a job that the publisher has lost, and only says who has it now.
        rows = [
            row
            for row in rows
            if row[_ID] not in tenures or row[_TENURE] >= tenures[row[_ID]] + bool(row[_OWNER])
        ]
        if not rows:
            return
        self.has_copied_jobs = True
        self._copy_batches(page, {row[_BATCH] for row in rows})
        plans = {p: save_plan(store, plan_from_json(page["plans"][str(p)])) for p in {r[_PLAN] for r in rows}}
        for row in rows:
            row[_PLAN], row[_OWNER] = plans[row[_PLAN]], row[_OWNER] or self.peer.name
        store.execute_many(_UPSERT, rows)

        new = [row for row in rows if row[_ID] not in known]
        add_counts(store, Counter((row[_BATCH], row[_STATE]) for row in new))
        if new and gates.is_awaited(store, min(ids), max(ids)):
            gates.note_states(store, ((row[_ID], row[_STATE]) for row in new))
        self._unsure += [row[_ID] for row in rows if row[_ID] in known or row[_STATE] == "blocked"]
        self._given += [row[_ID] for row in rows if row[_OWNER] == store.layout.host]

        copied = {row[_ID] for row in rows}
        store.execute_many("DELETE FROM attempts WHERE job = ?", [(i,) for i in copied if i in known])
        store.execute_many(
            f"REPLACE INTO attempts ({_ATTEMPT_COLUMNS}) VALUES ({', '.join('?' * len(Attempt._fields))})",
            [attempt for attempt in page["attempts"] if attempt[0] in copied],
        )

    def _copy_batches(self, page: Page, wanted: set[int]) -> None:
        for batch in (Batch(**fields) for fields in page["batches"]):
            if batch.id in wanted and not self._store.value(
                "SELECT 1 FROM batches WHERE id = ?", (batch.id,)
            ):
                environment = save_environment(
                    self._store, _as_here(self._store, page["environments"][str(batch.environment)])
                )
                out = os.fsencode(batch.out) if batch.out else None
                add_batch(self._store, batch._replace(environment=environment, out=out))

    def _copy_other(self, change: Change) -> None:
        value = json.loads(change.value)
        if change.topic == "presence":
            self.peer = self.peer._replace(presence=presence_from_json(change.value))
        elif change.topic == "gate":
            self._gates[change.key] = value
        elif change.topic == "leftover":
            set_leftover(self._store, json.loads(change.key), value)
        elif change.topic == "gone":
            self._remove(change.key, *value)
        elif change.topic == "run":
            kind, ended_at, (input_bytes, duration_s, granted, used, *flags) = value
            run = Run(input_bytes, duration_s, Resources(*granted), Usage(*used), *flags)
            add_run(self._store, kind, run, ended_at)
            self._has_learned = True

    def _remove(self, job_id: int, tenure: int, state: Any) -> None:
        store = self._store
        if (store.value("SELECT tenure FROM jobs WHERE id = ?", (job_id,)) or 0) > tenure:
            return
        gates.note_states(store, [(job_id, state)])
        store.execute("DELETE FROM attempts WHERE job = ?", (job_id,))
        store.execute("DELETE FROM jobs WHERE id = ?", (job_id,))
        self._given = [given for given in self._given if given != job_id]
        # An earlier owner may yet publish the job as waiting, and its records no longer keep it from running.
        if tenure > json.loads(logged_value(store, "gone", job_id) or "[0]")[0]:
            log_change(store, "gone", job_id, [tenure, state])


def _as_here(store: Store, environment: dict[str, str]) -> dict[str, str]:
    """Or a job that was taken over, and calls jobfit, would open the database of its former host."""
    here = {"JOBFIT_HOST": store.layout.host, "JOBFIT_STATE_DIR": store.layout.root}
    return environment | {name: here[name] for name in here if name in environment or name in os.environ}


def _among(store: Store, query: str, ids: Sequence[int]) -> list[Any]:
    return store.execute(f"{query} IN ({', '.join('?' * len(ids))})", ids).fetchall()
