"""Turns this host's changes into the pages of its view, and another host's pages into rows here.

Those rows are copies: they have an `owner`, so nothing here starts them, while every query sees them. Of two
rows for one job, that of the later tenure counts, and within a tenure that of its owner. What follows from
dependencies is not copied. Each host has every gate, and works that out from what it knows.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from jobfit.formats.codec import decode, encode, from_json, to_json
from jobfit.model.runs import Run
from jobfit.model.states import SUCCEEDED
from jobfit.queue import lifecycle
from jobfit.queue.attempts import Attempt
from jobfit.queue.batches import add_batch, batch_from_fields, get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.history.old_history import without_words
from jobfit.queue.history.runs import add_run, edition, forget_until, run_times
from jobfit.queue.jobs import StoredJob, add_counts, get_job
from jobfit.queue.opening.gathers import link_gathers
from jobfit.queue.order import gates
from jobfit.queue.order.gates import GateCopy
from jobfit.queue.outcomes import change_owner
from jobfit.queue.plans import load_text, save_text
from jobfit.queue.removal import drop_unused_rows, note_cleaned_failures
from jobfit.queue.sharing.changes import Change, changes_after, log_change, logged_value
from jobfit.queue.sharing.peers import Peer, Presence, meet
from jobfit.queue.unfinished_files import set_unfinished

_PAGE = 900  # an old SQLite takes 999 parameters
_JOB_COLUMNS = [*(name for name in StoredJob._fields if not name.endswith("_gates")), "weight"]
_Row = dict[str, Any]


class Page(NamedTuple):
    """Some changes of one host, with all that its jobs refer to. `hosts.views` stores it."""

    numbers: Sequence[int]
    """The number of each job's last change."""
    jobs: Sequence[Any]
    attempts: Sequence[Any]
    batches: Sequence[Any]
    plans: Mapping[int, str]
    environments: Mapping[int, str]
    others: Sequence[Change]
    job_columns: str
    """The names of the values in each of `jobs`, given once since there may be a million."""
    attempt_columns: str


def pages_after(store: Store, number: int) -> Iterator[tuple[int, Page]]:
    """Yields this host's changes after that one, each page with the number of its last change."""
    for changes in changes_after(store, number, _PAGE):
        yield changes[-1].number, _page(store, changes)


def _page(store: Store, changes: Sequence[Change]) -> Page:
    numbers = {change.key: change.number for change in changes if change.topic == "job"}
    rows = _among(store, f"SELECT {', '.join(_JOB_COLUMNS)} FROM jobs WHERE id", list(numbers))
    jobs = list(_named(_JOB_COLUMNS, rows))
    begun = [job["id"] for job in jobs if job["serial"]]
    batches = [get_batch(store, batch_id) for batch_id in {job["batch"] for job in jobs}]
    return Page(
        numbers=[numbers[job["id"]] for job in jobs],
        jobs=rows,
        job_columns=" ".join(_JOB_COLUMNS),
        attempts=_among(store, f"SELECT {', '.join(Attempt._fields)} FROM attempts WHERE job", begun),
        attempt_columns=" ".join(Attempt._fields),
        batches=[batch.as_fields() for batch in batches],
        plans={plan: load_text(store, plan) for plan in {job["plan"] for job in jobs}},
        environments={batch.environment: load_text(store, batch.environment) for batch in batches},
        others=[
            change._replace(value=to_json(encode(gates.describe(store, change.key))))
            if change.topic == "gate"
            else change
            for change in changes
            if change.topic != "job"
        ],
    )


class Copier:
    """Takes in one host's pages, in their order. Call `finish` before anything else looks at the queue."""

    def __init__(self, store: Store, peer: Peer, localize: Callable[[Store, str], str]) -> None:
        """`localize` rewrites a stored environment so that it suits this host."""
        self._store = store
        self._localize = localize
        self.peer = peer
        self.has_copied_jobs = False
        self.unsure: list[int] = []
        """Jobs whose copied state may disagree with this host's gates."""
        self._gates: list[GateCopy] = []
        self._given: list[int] = []
        self._old_gathers: list[int] = []
        """Gathers as formats 1 and 2 stored them, in the view of a host that has not been migrated."""
        self._has_learned = self._has_removed = False
        self._known_runs: dict[str, set[tuple[float, float | None]]] = {}

    def copy(self, page: Page, seen: int) -> None:
        """Stores those changes of the page whose number is above `seen`."""
        rows = (row for number, row in zip(page.numbers, page.jobs, strict=True) if number > seen)
        self._copy_jobs(page, list(_named(page.job_columns.split(), rows)))
        for change in page.others:
            if change.number > seen:
                self._copy_other(change)

    def finish(self) -> None:
        store = self._store
        # An earlier copy may have been converted already, and this one has replaced it.
        old = {*self._old_gathers, *(gate.first_job for gate in self._gates if gate.purpose == "gather")}
        undo = "UPDATE gates SET purpose = 'gather' WHERE purpose = 'link 0' AND first_job = ?"
        store.execute_many(undo, [(job_id,) for job_id in old])
        for gate in self._gates:  # They come last, so that the jobs at both ends are here.
            gates.restore(store, gate)
        if old:
            link_gathers(store)
        for job_id in self._given:
            job = get_job(store, job_id)
            change_owner(store, job, store.layout.host, job.tenure)
        if self._has_learned:
            store.set_meta("history_edition", edition(store) + 1)
        if self._has_removed:  # Their plans and environments may hold secrets.
            drop_unused_rows(store)

    def _copy_jobs(self, page: Page, jobs: list[_Row]) -> None:
        store, ids = self._store, [job["id"] for job in jobs]
        known = dict(_among(store, "SELECT id, tenure FROM jobs WHERE id", ids))
        gone = dict(_among(store, "SELECT key, value FROM changes WHERE topic = 'gone' AND key", ids))
        tenures = {**{job_id: json.loads(value)[0] + 1 for job_id, value in gone.items()}, **known}
        # A row with an owner is of a job that the publisher has lost, and only says who has it now.
        jobs = [
            job
            for job in jobs
            if job["id"] not in tenures or job["tenure"] >= tenures[job["id"]] + bool(job["owner"])
        ]
        if not jobs:
            return
        self.has_copied_jobs = True
        self._copy_batches(page, {job["batch"] for job in jobs})
        plans = {plan: save_text(store, page.plans[plan]) for plan in {job["plan"] for job in jobs}}
        old_gathers = {plan for plan in plans if '"gather":true' in page.plans[plan]}
        self._old_gathers += [job["id"] for job in jobs if job["plan"] in old_gathers]
        for job in jobs:
            job.update(plan=plans[job["plan"]], owner=job["owner"] or self.peer.name)
        for owner in {job["owner"] for job in jobs} - {store.layout.host, self.peer.name}:
            meet(store, owner)
        columns = [name for name in _JOB_COLUMNS if name in jobs[0]]
        lifecycle.copy_jobs(store, columns, map(itemgetter(*columns), jobs))
        new = [job for job in jobs if job["id"] not in known]
        add_counts(store, Counter((job["batch"], job["state"]) for job in new))
        if new and gates.is_awaited(store, min(ids), max(ids)):
            gates.note_states(store, ((job["id"], job["state"]) for job in new))
        self.unsure += [job["id"] for job in jobs if job["id"] in known or job["state"] == "blocked"]
        self._given += [job["id"] for job in jobs if job["owner"] == store.layout.host]
        copied = {job["id"] for job in jobs}
        store.execute_many("DELETE FROM attempts WHERE job = ?", [(i,) for i in copied if i in known])
        for attempt in _named(page.attempt_columns.split(), page.attempts):
            if attempt["job"] in copied:
                store.insert("attempts", {n: attempt[n] for n in Attempt._fields if n in attempt}, "REPLACE")

    def _copy_batches(self, page: Page, wanted: set[int]) -> None:
        store = self._store
        for batch in map(batch_from_fields, page.batches):
            if batch.id in wanted and not store.value("SELECT 1 FROM batches WHERE id = ?", (batch.id,)):
                environment = self._localize(store, page.environments[batch.environment])
                add_batch(store, batch._replace(environment=save_text(store, environment)))

    def _copy_other(self, change: Change) -> None:
        value = from_json(change.value or "null")
        if change.topic == "presence":
            self.peer = self.peer._replace(presence=decode(Presence, value))
        elif change.topic == "gate" and value:
            self._gates.append(decode(GateCopy, value))
        elif change.topic == "leftover":
            set_unfinished(self._store, json.loads(change.key), value)
        elif change.topic == "gone":
            self._remove(change.key, *value)
        elif change.topic == "run":
            written, ended_at, told = decode(tuple[str, float, Run], value)
            kind, run = without_words(written, told)  # The view may be from before format 3.
            self._learn(kind, ended_at, run)
        elif change.topic == "forgotten" and value > self._forgotten_at(kind := json.loads(change.key)):
            forget_until(self._store, kind, value)
            log_change(self._store, "forgotten", change.key, value)

    def _learn(self, kind: str, ended_at: float, run: Run) -> None:
        """Adds another host's run to the history, unless it is known or its kind was forgotten since."""
        if kind not in self._known_runs:
            self._known_runs[kind] = run_times(self._store, kind)
        if (ended_at, run.duration_s) not in self._known_runs[kind] and ended_at > self._forgotten_at(kind):
            add_run(self._store, kind, run, ended_at)
            self._has_learned = True

    def _forgotten_at(self, kind: str) -> float:
        return float(logged_value(self._store, "forgotten", json.dumps(kind)) or "-inf")

    def _remove(self, job_id: int, tenure: int, state: Any) -> None:
        store = self._store
        if (store.value("SELECT tenure FROM jobs WHERE id = ?", (job_id,)) or 0) > tenure:
            return
        gates.note_states(store, [(job_id, state)])
        if state not in SUCCEEDED:
            query = "SELECT (replaced_by IS NULL) * coalesce(ended_at, ?) FROM jobs WHERE id = ?"
            note_cleaned_failures(store, [(job_id, job_id)], store.value(query, (time.time(), job_id)) or 0)
        store.execute("DELETE FROM attempts WHERE job = ?", (job_id,))
        store.execute("DELETE FROM jobs WHERE id = ?", (job_id,))
        self._has_removed = True
        self._given = [given for given in self._given if given != job_id]
        # An earlier owner may yet publish the job as waiting, and its records no longer keep it from running.
        if tenure > json.loads(logged_value(store, "gone", job_id) or "[0]")[0]:
            log_change(store, "gone", job_id, [tenure, state])


def _named(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[_Row]:
    return (dict(zip(columns, row, strict=True)) for row in rows)


def _among(store: Store, query: str, ids: Sequence[int]) -> list[Any]:
    return store.execute(f"{query} IN ({', '.join('?' * len(ids))})", ids).fetchall()
