"""The work on a job's files before its first step and after its last, which is done with no lock held.

Before, its workspace is checked for results that are up to date, and those of the jobs that it reads for
files that are lacking. After, `temp` files that nothing needs any more are deleted, its own and those of the
jobs that it has read. Only then is the job done.
"""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jobfit.backends.orders import draft_order, scope_of
from jobfit.backends.service import Context, Service
from jobfit.command.scope import NotMade
from jobfit.freshness.check import check
from jobfit.freshness.reasons import Cause, Reason
from jobfit.freshness.relations.upstream import blame, to_remake, unmade_files
from jobfit.freshness.tidy import Chore, tidy_workspace
from jobfit.model.errors import InputError
from jobfit.model.states import SUCCEEDED
from jobfit.queue.batches import forget_children, get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Outputs, StoredJob, find_job, first_in_lane, get_job, save_work
from jobfit.queue.lanes import CHECKING, TIDYING
from jobfit.queue.lifecycle import complete, end_job, pass_check
from jobfit.queue.order import gates
from jobfit.queue.order.links import links_from, links_into, needed_jobs, still_read
from jobfit.system.threads import ThreadedCall
from jobfit.worker.dependents import fail_finished, recheck_dependents, run_again, stop_readers

_MOST_AT_ONCE = 8
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.25
_PATIENCE_WITH_NO_WORKER_S = 1.0
_NOT_MADE = (
    "it exited with 0, but did not make {path}, which {reader} names."
    " If that name is a mistake, mend it and submit again"
)


class _Fault(NamedTuple):
    """A step of a finished job that has not made a file."""

    job_id: int
    step: int
    back_to: int
    """The job runs again from this step."""
    path: str


class _Checked(NamedTuple):
    finished: Outputs
    to_remake: Mapping[str, tuple[int, Reason]]
    """These workspaces have to make files again first, each from this step on."""
    lacks: NotMade | None = None
    """Why its next step cannot start, if that is for want of another job's file."""
    faults: Sequence[_Fault] = ()
    reason: Reason | None = None


class WorkspaceService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._under_way: dict[int, tuple[StoredJob, ThreadedCall[Any]]] = {}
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
                    self._under_way[job.id] = job, ThreadedCall(_work_for(self.store, job))

    def due_at(self, now: float) -> float | None:
        ages_s = [now - work.began_at for _, work in self._under_way.values()]
        return now + min(max(min(ages_s), _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S) if ages_s else None

    def is_running(self) -> bool:
        return bool(self._under_way)

    def has_made_a_round(self) -> bool:
        return not self._under_way


def tidy_with_no_worker(store: Store) -> None:
    """Tidies finished jobs' workspaces for a moment, and leaves the rest to the next command or worker."""
    deadline = time.monotonic() + _PATIENCE_WITH_NO_WORKER_S
    while jobs := first_in_lane(store, TIDYING):
        if not (work := ThreadedCall(_work_for(store, jobs[0]))).wait(deadline - time.monotonic()):
            return
        with store.transaction():
            _conclude(store, jobs[0], work)


def _work_for(store: Store, job: StoredJob) -> Callable[[], object]:
    if job.lane == CHECKING:
        return functools.partial(_check, store, job, get_batch(store, job.batch).submitted_at)
    chores = list(_chores(store, job))
    return lambda: list(map(tidy_workspace, chores))


def _check(store: Store, job: StoredJob, submitted_at: float) -> _Checked | InputError:
    """Finds where a job that is ready has to begin, and what other jobs have to do first."""
    scope = scope_of(store, job)
    if scope.plan.unreadable:
        return InputError(scope.plan.unreadable)
    try:
        finished, reason = check(scope, job.check_to)
    except InputError as error:
        return error
    if not (reason and job.plan.links):
        return _Checked(finished, {}, reason=reason)
    remade = to_remake(scope._replace(step_index=len(finished)), submitted_at)
    # A step that cannot start for want of another job's file is sent here with just these numbers.
    was_due = len(finished) == job.step == job.check_to
    if not (was_due and isinstance(command := draft_order(scope).command, NotMade)):
        return _Checked(finished, remade, reason=reason)
    with store.reader() as reader:
        makers = {each.spec.workspace: each for each in needed_jobs(reader, links_into(reader, job.id))}
    faults = [
        _Fault(maker.id, *blame(scope_of(store, maker), path, submitted_at), path)
        for workspace, path in unmade_files(scope).items()
        if (maker := makers.get(workspace)) and workspace not in remade
    ]
    return _Checked(finished, remade, command, faults, reason)


def _chores(store: Store, job: StoredJob) -> Iterator[Chore]:
    reads = functools.cache(functools.partial(still_read, store))
    ended = [gate for gate in links_into(store, job.id) if reads(gate) is None] if job.plan.frees_temp else []
    read = (each for each in needed_jobs(store, ended) if each.state in SUCCEEDED and not each.replaced_by)
    for each in (job, *(each for each in read if any(step.temp for step in each.steps))):
        links = links_from(store, each.id)
        keep = {*each.spec.keeps, *(path for gate in links for path in reads(gate) or ())}
        if each.spec.workspace:
            is_read = bool(links or each.spec.keeps)
            yield Chore(each.spec.workspace, len(each.steps), keep, is_read, each.plan.out or "")


def _conclude(store: Store, job: StoredJob, work: ThreadedCall[Any]) -> None:
    result = work.result()
    if job.lane == TIDYING:
        if (latest := find_job(store, job.id)) and latest.lane == TIDYING and not latest.owner:
            complete(store, latest, time.time())
    elif isinstance(result, InputError):
        end_job(store, job, "failed", "cannot-start", str(result))
    elif not ((result.to_remake or result.faults) and _turn_to_makers(store, job, result)):
        _go_on(store, job, result)


def _go_on(store: Store, job: StoredJob, checked: _Checked) -> None:
    step = len(checked.finished)
    barred = [each.name for each in job.steps[step : job.step] if job.restarts_used and not each.rerun]
    if checked.lacks:
        end_job(store, job, "failed", "cannot-start", str(checked.lacks))
    elif barred:
        why = f"restarting it takes running step {barred[0]!r} again, which has rerun = false. Resume it"
        end_job(store, job, "failed", "cannot-start", why)
    else:
        if step < len(job.steps):
            gates.release_children(store, job.id, step)
            stop_readers(store, job.id)
        if step < job.step:
            forget_children(store, job.id, step)
        if checked.reason and checked.reason.cause not in (Cause.NEVER_RAN, Cause.ASKED):
            _note_reason(store, job.id, step, checked.reason)
        pass_check(store, job, checked.finished)


def _note_reason(store: Store, job_id: int, step: int, reason: Reason) -> None:
    job = get_job(store, job_id)
    save_work(store, job._replace(spec=job.spec.running_again(step, str(reason))))


def _turn_to_makers(store: Store, job: StoredJob, checked: _Checked) -> bool:
    """Queues or fails the jobs whose files this one lacks. Returns whether it now waits for any of them."""
    steps = checked.to_remake
    makers = (each for each in needed_jobs(store, links_into(store, job.id)) if each.spec.workspace in steps)
    queued = [each.id for each in makers if run_again(store, each, steps[each.spec.workspace or ""][0])]
    for job_id in queued:
        _note_reason(store, job_id, *steps[get_job(store, job_id).spec.workspace or ""])
    recheck_dependents(store, queued)
    failed = [
        fail_finished(
            store, get_job(store, job_id), step, back_to, _NOT_MADE.format(path=path, reader=job.name)
        )
        for job_id, step, back_to, path in checked.faults
    ]
    store.settle()
    return bool(queued) or any(failed)
