"""Batches: what the jobs of one submission have in common."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jobfit.formats.codec import TooNew, Undecodable, decode, from_json
from jobfit.formats.contexts import read_context
from jobfit.model.ids import IdRange, merge_ranges
from jobfit.model.states import UNFINISHED, State
from jobfit.queue.db.store import Store
from jobfit.system.context import ProcessContext


class Reach(NamedTuple):
    """The CPUs and cards of this machine that a submitter may use. None stands for all."""

    cpus: Sequence[int] | None = None
    gpus: Sequence[str] | None = None


class StageRange(NamedTuple):
    name: str
    first_job: int
    last_job: int
    needs: Sequence[str]


class StoredBatch(NamedTuple):
    id: int
    name: str
    submitted_at: float
    first_job: int
    last_job: int
    environment: int
    umask: int
    cluster: str
    out: bytes | None = None
    max_running: int | None = None
    start_at: float | None = None
    unique_key: str | None = None
    parent: int | None = None
    parent_step: int | None = None
    parent_serial: int | None = None
    child_key: str | None = None
    context: str | None = None
    stages: str | None = None
    """For a protocol of stages, this is the JSON of a list of `StageRange`."""
    max_failures: int | None = None
    delay_s: float | None = None
    group_name: str | None = None
    group_size: int | None = None

    @property
    def is_paced(self) -> bool:
        """Tells whether an option such as `-j` or `--delay` makes its jobs start one by one, in order."""
        return bool(self.max_running or self.max_failures or self.delay_s or self.group_name)

    @property
    def stage_ranges(self) -> list[StageRange]:
        return decode(list[StageRange], from_json(self.stages or "[]"))

    @property
    def ids(self) -> tuple[int, int]:
        return self.first_job, self.last_job

    def as_fields(self) -> dict[str, Any]:
        """Returns it in a form that JSON can hold, for `batch_from_fields` on another host."""
        return {**self._asdict(), "out": self.out and os.fsdecode(self.out)}

    @property
    def process_context(self) -> ProcessContext | None:
        try:
            return read_context(self.context) if self.context else None
        except (Undecodable, TooNew):
            return None  # Its keepers will say so.

    @property
    def reach(self) -> Reach:
        context = self.process_context
        return Reach(context.cpus, context.gpus) if context else Reach()


_SELECT = f"SELECT {', '.join(StoredBatch._fields)} FROM batches"


def batch_from_fields(fields: Mapping[str, Any]) -> StoredBatch:
    return decode(StoredBatch, {**fields, "out": fields["out"] and os.fsencode(fields["out"])})


def add_batch(store: Store, batch: StoredBatch) -> None:
    store.insert("batches", batch._asdict())


def find_batch(store: Store, batch_id: int) -> StoredBatch | None:
    key = ("batch", batch_id)
    batch: StoredBatch | None = store.recall(key) or store.remember(
        key, next(iter(_where(store, "id = ?", batch_id)), None)
    )
    return batch


def get_batch(store: Store, batch_id: int) -> StoredBatch:
    batch = find_batch(store, batch_id)
    assert batch, f"a job refers to batch {batch_id}, which is not stored"
    return batch


def batches_in(store: Store, out: str) -> list[StoredBatch]:
    return _where(store, "out = ?", os.fsencode(out))


def child_batches(store: Store, first_job: int, last_job: int) -> list[StoredBatch]:
    """Returns the batches that the jobs in this range submitted with `--child`."""
    return _where(store, "parent BETWEEN ? AND ?", first_job, last_job)


def earlier_children(store: Store, parent: int, serial: int, child_key: str) -> StoredBatch | None:
    """Finds the same submission by an earlier attempt of the parent, and assigns it to this attempt."""
    found = _where(
        store, "parent = ? AND child_key = ? AND parent_serial < ? LIMIT 1", parent, child_key, serial
    )
    for batch in found:
        store.execute("UPDATE batches SET parent_serial = ? WHERE id = ?", (serial, batch.id))
    return next(iter(found), None)


def forget_children(store: Store, parent: int, step: int) -> None:
    """Makes what the parent submits from this step on count as new work, even if it looks the same."""
    store.execute("UPDATE batches SET child_key = NULL WHERE parent = ? AND parent_step >= ?", (parent, step))


def unfinished_with_key(store: Store, unique_key: str) -> StoredBatch | None:
    unfinished = f"SELECT 1 FROM counts WHERE batch = batches.id AND state IN {UNFINISHED} AND jobs"
    return next(iter(_where(store, f"unique_key = ? AND EXISTS ({unfinished})", unique_key)), None)


def count_states(store: Store, batch_id: int = 0) -> dict[State, int]:
    """Counts the jobs in each state, for one batch or by default for all. Empty states are left out."""
    return dict(store.execute("SELECT state, jobs FROM counts WHERE batch = ? AND jobs", (batch_id,)))


def _where(store: Store, condition: str, *parameters: Any) -> list[StoredBatch]:
    return [StoredBatch(*row) for row in store.execute(f"{_SELECT} WHERE {condition}", parameters)]


def with_descendants(store: Store, ranges: Sequence[IdRange]) -> list[IdRange]:
    """Returns these jobs, their children, and theirs."""
    found, latest = list(ranges), ranges
    while latest:
        latest = [batch.ids for first, last in latest for batch in child_batches(store, first, last)]
        found += latest
    return merge_ranges(found)


def is_halted(store: Store, batch: StoredBatch) -> bool:
    """Tells whether the batch has reached its `--max-failures`."""
    counts = count_states(store, batch.id) if batch.max_failures else {}
    return counts.get("failed", 0) + counts.get("lost", 0) >= (batch.max_failures or 1)


def halted_batches(store: Store) -> list[StoredBatch]:
    holding = "SELECT batch FROM counts WHERE state = 'held' AND jobs"
    return [
        batch for batch in _where(store, f"max_failures AND id IN ({holding})") if is_halted(store, batch)
    ]


def last_batch(store: Store) -> StoredBatch | None:
    """Returns the latest batch. A child batch counts only if the caller is part of its parent job."""
    parent = store.enclosing_attempt and store.enclosing_attempt[0]
    return next(
        iter(_where(store, "parent IS NULL OR parent = ? ORDER BY submitted_at DESC LIMIT 1", parent)), None
    )
