"""Reads small samples of the queue, at a cost that grows with neither the jobs nor the batches."""

from collections.abc import Iterator
from typing import NamedTuple

from jobfit.model.ids import IdRange
from jobfit.model.states import UNFINISHED, State
from jobfit.queue.batches import StageRange, StoredBatch, count_states, get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import LAST_ID, Selection, StoredJob, count_selected, find_job

_BY_STATE = "jobs INDEXED BY jobs_by_state"
_UNFINISHED_IN_RANGE = f"FROM {_BY_STATE} WHERE state = ? AND ended_at IS NULL AND id BETWEEN ? AND ?"
_FEW_ENOUGH_TO_READ = 5000
_SAMPLE = 64


class Place(NamedTuple):
    """A queued job. Jobs of one batch with the same `queue` wait for the same reason."""

    job_id: int
    queue: tuple[object, ...]


def batches_with(store: Store, state: State, ids: IdRange) -> Iterator[StoredBatch]:
    """Yields the batches with a job in this unfinished state, oldest first, at one index lookup each."""
    first, last = ids
    query = f"SELECT batch {_UNFINISHED_IN_RANGE} ORDER BY id LIMIT 1"
    while batch_id := store.value(query, (state, first, last)):
        batch = get_batch(store, batch_id)
        yield batch
        first = batch.last_job + 1


def latest_batches(store: Store, count: int) -> list[StoredBatch]:
    rows = store.execute("SELECT id FROM batches ORDER BY id DESC LIMIT ?", (count,)).fetchall()
    return [get_batch(store, batch_id) for (batch_id,) in rows]


def places(store: Store, state: State, ids: IdRange, count: int, from_end: bool = False) -> list[Place]:
    cluster_id = "SELECT cluster_id FROM attempts WHERE job = jobs.id AND serial = jobs.serial"
    shared_detail = f"CASE WHEN in_flight THEN replace(detail, coalesce(({cluster_id}), ''), '') END"
    columns = f"id, step, lane, plan, closed_gates, in_flight, {shared_detail}"
    query = f"SELECT {columns} {_UNFINISHED_IN_RANGE} ORDER BY id {'DESC' * from_end} LIMIT ?"
    return [Place(row[0], row[1:]) for row in store.execute(query, (state, *ids, count))]


def foremost(store: Store, state: State, ids: IdRange, count: int) -> list[int]:
    """Returns the jobs in this state that ended last, or the oldest if the state is unfinished."""
    if state in UNFINISHED:
        query = f"SELECT id {_UNFINISHED_IN_RANGE} ORDER BY id LIMIT ?"
    else:
        table = "jobs NOT INDEXED" if ids[1] - ids[0] < _FEW_ENOUGH_TO_READ else _BY_STATE
        query = (
            f"SELECT id FROM {table} WHERE state = ? AND id BETWEEN ? AND ?"
            " ORDER BY ended_at DESC, id DESC LIMIT ?"
        )
    return [row[0] for row in store.execute(query, (state, *ids, count))]


def latest_successes(store: Store, count: int) -> list[tuple[int, float]]:
    """Returns the batch and the end time of the jobs that succeeded last, latest first."""
    query = f"SELECT batch, ended_at FROM {_BY_STATE} WHERE state = 'done' ORDER BY ended_at DESC LIMIT ?"
    return store.execute(query, (count,)).fetchall()


def sample_waiting(store: Store) -> tuple[list[StoredJob], float]:
    """Returns an even sample of the waiting jobs, and how many jobs each of them stands for."""
    waiting = count_states(store).get("waiting", 0)
    stride = max(1, waiting // _SAMPLE)
    jobs: list[StoredJob] = []
    next_id = 0
    while len(jobs) < 2 * _SAMPLE and (ids := foremost(store, "waiting", (next_id, LAST_ID), 1)):
        jobs += filter(None, [find_job(store, ids[0])])
        next_id = ids[0] + stride
    return jobs, waiting / len(jobs) if jobs else 0.0


def stage_counts(store: Store, batch: StoredBatch) -> list[tuple[StageRange, dict[State, int]]]:
    return [(s, count_selected(store, Selection([(s.first_job, s.last_job)]))) for s in batch.stage_ranges]
