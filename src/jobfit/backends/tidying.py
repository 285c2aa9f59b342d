"""Tidies the workspace of a job whose steps have all finished, with no lock held. Then the job is done."""

import functools
import time

from jobfit.backends.service import Context, Service
from jobfit.queue.jobs import Job, find_job, first_in_lane
from jobfit.queue.lanes import TIDYING
from jobfit.queue.lifecycle import complete
from jobfit.queue.store import Store
from jobfit.system.file_work import FileWork
from jobfit.workspace.tidy import tidy_workspace

_MOST_AT_ONCE = 8
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.25
_PATIENCE_WITH_NO_WORKER_S = 1.0


class TidyingService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._under_way: dict[int, FileWork[None]] = {}
        self._finished: list[int] = []

    def collect(self, now: float) -> None:
        self._finished = [job_id for job_id, work in self._under_way.items() if work.is_done]
        for job_id in self._finished:
            _conclude(self.store, job_id, self._under_way[job_id])

    def act(self, now: float) -> None:
        while self._finished:
            del self._under_way[self._finished.pop()]
        for job in first_in_lane(self.store, TIDYING, _MOST_AT_ONCE):
            if job.id not in self._under_way:
                self._under_way[job.id] = _begin(job)

    def due_at(self, now: float) -> float | None:
        ages_s = [now - work.began_at for work in self._under_way.values()]
        return now + min(max(min(ages_s), _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S) if ages_s else None

    def is_running(self) -> bool:
        return bool(self._under_way)

    def has_made_a_round(self) -> bool:
        return not self._under_way


def tidy_with_no_worker(store: Store) -> None:
    """A command does what it can in a moment, and leaves the rest to the next command or worker."""
    deadline = time.monotonic() + _PATIENCE_WITH_NO_WORKER_S
    while jobs := first_in_lane(store, TIDYING):
        if not (work := _begin(jobs[0])).wait(deadline - time.monotonic()):
            return
        with store.transaction():
            _conclude(store, jobs[0].id, work)


def _begin(job: Job) -> FileWork[None]:
    return FileWork(functools.partial(tidy_workspace, job.spec.workspace, len(job.steps)))


def _conclude(store: Store, job_id: int, work: FileWork[None]) -> None:
    work.result()
    if (job := find_job(store, job_id)) and job.lane == TIDYING and not job.owner:
        complete(store, job, time.time())
