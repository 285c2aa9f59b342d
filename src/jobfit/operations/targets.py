"""Which jobs a command is about."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.ids import IdRange, merge_ranges, parse_ids
from jobfit.model.states import State
from jobfit.queue.batches import count_states, find_batch
from jobfit.queue.jobs import Job, Selection, count_selected, select_ids
from jobfit.queue.store import Store


class Target(NamedTuple):
    """With neither ranges nor a batch, it is every job."""

    ranges: Sequence[IdRange] = ()
    """They are merged and in order."""
    batch: int | None = None

    @property
    def selection(self) -> Selection:
        return Selection(self.ranges) if self.ranges else Selection()

    @property
    def single_id(self) -> int | None:
        return self.ranges[0][0] if len(self.ranges) == 1 and self.ranges[0][0] == self.ranges[0][1] else None

    def holds(self, job_id: int) -> bool:
        index = bisect.bisect_right(self.ranges, job_id, key=lambda ids: ids[0])
        return not self.ranges or (index > 0 and job_id <= self.ranges[index - 1][1])

    def counts(self, store: Store) -> dict[State, int]:
        if self.ranges and not self.batch:
            return count_selected(store, self.selection)
        return count_states(store, self.batch or 0)


def find_target(store: Store, ids: Sequence[str], batch_id: int | None = None) -> Target:
    if ids and batch_id is not None:
        raise InputError("give job ids or --batch, not both.")
    if batch_id is None:
        return Target(known_ranges(store, parse_ids(ids)))
    batch = find_batch(store, batch_id) if batch_id < 1 << 63 else None
    if batch is None:
        raise InputError(f"there is no batch {batch_id}. `jobfit status` lists the batches.")
    return Target([batch.ids], batch.id)


def require_target(
    store: Store, ids: Sequence[str], batch_id: int | None, everything: bool, flag: str = "--all"
) -> Target:
    """This is for a command that must not take silence to mean every job."""
    if everything and ids:
        raise InputError(f"give job ids or {flag}, not both.")
    if not (ids or everything or batch_id is not None):
        raise InputError(f"say which jobs: their ids (like 7, 7,9 or 7-12), --batch N or {flag}.")
    return find_target(store, ids, batch_id)


def known_ranges(store: Store, ranges: Sequence[IdRange]) -> list[IdRange]:
    """A range passes over gaps, but must hold some job."""
    for first, last in ranges:
        if not select_ids(store, Selection([(first, last)]), limit=1):
            what = f"job {first}" if first == last else f"job from {first} to {last}"
            raise InputError(f"there is no {what}. `jobfit status --all` lists the jobs.")
    return merge_ranges(ranges)


def step_named(job: Job, label: str) -> int:
    """Finds a step's index from its name, or its number from 1."""
    names = [step.name for step in job.steps]
    if label in names:
        return names.index(label)
    if label.isdecimal() and len(label) < 9 and 1 <= int(label) <= len(names):
        return int(label) - 1
    raise InputError(
        f"job {job.id} has no step {label!r}.{did_you_mean(label, names)} It has: {', '.join(names)}."
    )
