"""The work on a job's files before its first step and after its last, which is done with no lock held.

Before, its workspace is checked for results that are up to date. After, `temp` files that nothing needs any
more are deleted, its own and those of the jobs that it has read. Only then is the job done.
"""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from jobfit.backends.orders import scope_of
from jobfit.backends.service import Context, Service
from jobfit.command.scope import Scope
from jobfit.hosts.followers import recheck_followers, run_again, stop_readers
from jobfit.model.errors import InputError
from jobfit.model.states import SUCCEEDED
from jobfit.protocol.freshness import deleted_needs, progress_on_submit
from jobfit.queue import gates
from jobfit.queue.batches import forget_children
from jobfit.queue.jobs import Job, Outputs, find_job, first_in_lane
from jobfit.queue.lanes import CHECKING, TIDYING
from jobfit.queue.lifecycle import complete, end_job, pass_check
from jobfit.queue.links import links_from, links_into, needed_jobs, still_read
from jobfit.queue.store import Store
from jobfit.system.file_work import FileWork
from jobfit.workspace.tidy import Chore, tidy_workspace

_MOST_AT_ONCE = 8
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.25
_PATIENCE_WITH_NO_WORKER_S = 1.0


class _Checked(NamedTuple):
    finished: Outputs
    deleted: Mapping[str, int]
    """These workspaces have to remake `temp` files first, each from this step on."""


class WorkspaceService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._under_way: dict[int, tuple[Job, FileWork[Any]]] = {}
        self._finished: list[int] = []

    def collect(self, now: float) -> None:
        self._finished = []
        for job, work in self._under_way.values():
            # A check is void if a job that it needs has been queued again meanwhile.
            if job.lane == CHECKING and find_job(self.store, job.id) != job:
                self._finished.append(job.id)
            elif work.is_done:
                self._finished.append(job.id)
                _conclude(self.store, job, work)

    def act(self, now: float) -> None:
        while self._finished:
            del self._under_way[self._finished.pop()]
        for lane in (TIDYING, CHECKING):
            for job in first_in_lane(self.store, lane, _MOST_AT_ONCE):
                if job.id not in self._under_way:
                    self._under_way[job.id] = job, FileWork(_work_for(self.store, job))

    def due_at(self, now: float) -> float | None:
        ages_s = [now - work.began_at for _, work in self._under_way.values()]
        return now + min(max(min(ages_s), _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S) if ages_s else None

    def is_running(self) -> bool:
        return bool(self._under_way)

    def has_made_a_round(self) -> bool:
        return not self._under_way


def tidy_with_no_worker(store: Store) -> None:
    """A command does what it can in a moment, and leaves the rest to the next command or worker."""
    deadline = time.monotonic() + _PATIENCE_WITH_NO_WORKER_S
    while jobs := first_in_lane(store, TIDYING):
        if not (work := FileWork(_work_for(store, jobs[0]))).wait(deadline - time.monotonic()):
            return
        with store.transaction():
            _conclude(store, jobs[0], work)


def _work_for(store: Store, job: Job) -> Callable[[], object]:
    if job.lane == CHECKING:
        return functools.partial(_check, scope_of(store, job), job.check_to)
    chores = list(_chores(store, job))
    return lambda: list(map(tidy_workspace, chores))


def _check(scope: Scope, most: int | None) -> _Checked | InputError:
    if scope.plan.unreadable:
        return InputError(scope.plan.unreadable)
    try:
        finished = progress_on_submit(scope, most).finished
    except InputError as error:
        return error
    return _Checked(finished, deleted_needs(scope) if len(finished) < len(scope.plan.steps) else {})


def _chores(store: Store, job: Job) -> Iterator[Chore]:
    reads = functools.cache(functools.partial(still_read, store))
    ended = [gate for gate in links_into(store, job.id) if reads(gate) is None] if job.plan.frees_temp else []
    read = (each for each in needed_jobs(store, ended) if each.state in SUCCEEDED and not each.replaced_by)
    for each in (job, *(each for each in read if any(step.temp for step in each.steps))):
        links = links_from(store, each.id)
        keep = {*each.spec.keeps, *(path for gate in links for path in reads(gate) or ())}
        if each.spec.workspace:
            yield Chore(each.spec.workspace, len(each.steps), keep, bool(links or each.spec.keeps))


def _conclude(store: Store, job: Job, work: FileWork[Any]) -> None:
    result = work.result()
    if job.lane == TIDYING:
        if (latest := find_job(store, job.id)) and latest.lane == TIDYING and not latest.owner:
            complete(store, latest, time.time())
    elif isinstance(result, InputError):
        end_job(store, job, "failed", "cannot-start", str(result))
    elif not (result.deleted and _remake(store, job, result.deleted)):
        step = len(result.finished)
        if step < len(job.steps):
            gates.release_children(store, job.id, step)
            stop_readers(store, job.id)
        if step < job.step:
            forget_children(store, job.id, step)
        pass_check(store, job, result.finished)


def _remake(store: Store, job: Job, deleted: Mapping[str, int]) -> bool:
    """Returns whether the job now has to wait, and be checked again."""
    makers = (
        each for each in needed_jobs(store, links_into(store, job.id)) if each.spec.workspace in deleted
    )
    queued = [each.id for each in makers if run_again(store, each, deleted[each.spec.workspace or ""])]
    recheck_followers(store, queued)
    store.settle()
    return bool(queued)
