"""Continues jobs at their first unfinished step, or at an earlier one."""

import os
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from jobfit.backends.lookup import check_steps
from jobfit.command.needs import steps_of
from jobfit.command.placeholders import column_key
from jobfit.command.scope import Scope
from jobfit.hosts.ownership import revive, take
from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.ids import format_ids, ranges_of
from jobfit.model.plan import Need
from jobfit.model.states import RESUMABLE, SUCCEEDED, UNSUCCESSFUL, State
from jobfit.operations.catch_up import catch_up
from jobfit.operations.targets import Target, step_named
from jobfit.protocol.freshness import Progress, changed_in_place, progress_on_resume
from jobfit.queue import gates
from jobfit.queue.batches import forget_children, get_batch
from jobfit.queue.jobs import (
    Job,
    Selection,
    count_selected,
    find_job,
    folder_of,
    get_job,
    select_jobs,
    workspaces_of,
)
from jobfit.queue.peers import known_peers
from jobfit.queue.store import Store
from jobfit.settings.config import Config
from jobfit.sources.values import parse_pairs, with_params

A = TypeVar("A")
T = TypeVar("T")
_FAILED: tuple[State, ...] = ("failed", "lost")


class Changes(NamedTuple):
    from_step: str | None = None
    """It is a name, or a number from 1."""
    need: Need = Need()
    params: tuple[str, ...] = ()
    kind: str | None = None


class Resumed(NamedTuple):
    ids: Sequence[int]
    freed: Sequence[int]
    """These are the jobs that the resumed ones had blocked."""
    too_old: int
    notices: Sequence[str]


def resume(
    store: Store, config: Config, target: Target, changes: Changes, failed_within_s: float | None
) -> Resumed:
    """With `failed_within_s`, it takes only the target's jobs that failed or were lost that recently."""
    catch_up(store, config)
    run = _Resumption(store, config)
    # A rehearsal reads the workspaces, so that under the lock only jobs that have changed since are read.
    run.resume_all(_chosen(store, target, changes, failed_within_s)[0], changes, is_rehearsal=True)
    with store.transaction():
        jobs, too_old = _chosen(store, target, changes, failed_within_s)
        run.resume_all(jobs, changes, is_rehearsal=False)
        freed = set(store.settle()) - run.ids
        if store.layout.is_shared:
            _take_along(store, sorted(freed))
    if jobs and not run.ids:
        raise InputError(f"{run.notices[-1]}. See `jobfit status {jobs[-1].id}`.")
    return Resumed(sorted(run.ids), sorted(freed), too_old, run.notices)


def _chosen(
    store: Store, target: Target, changes: Changes, failed_within_s: float | None
) -> tuple[list[Job], int]:
    """Returns the jobs to resume, and how many more failed too long ago."""
    if failed_within_s is None:
        return _resumable(store, target, changes), 0
    failed = target.selection._replace(states=_FAILED, without_replaced=True)
    cut_off = time.time() - failed_within_s
    too_old = sum(count_selected(store, failed._replace(ended_before=cut_off)).values())
    return list(select_jobs(store, failed._replace(ended_since=cut_off))), too_old


def _check_params_are_used(jobs: Sequence[Job], params: Sequence[str]) -> None:
    """A misspelt name would have the jobs fail as before, perhaps hours later."""
    from jobfit.protocol.checks import placeholders_in

    known = {"ThreadN"}
    one_of_each = {(job.batch, *(step.run for step in job.steps)): job for job in jobs}
    for job in one_of_each.values():
        if any(step.form == "call" for step in job.steps):
            return  # only the function knows what it takes
        known.update(job.spec.values, job.plan.values, job.plan.references)
        known.update(each.key for each in placeholders_in(job.plan._replace(steps=job.steps)) if each.key)
    for key in parse_pairs("--param", params):
        if key not in known and not any(column_key(key) in job.plan.columns for job in jobs):
            hint = did_you_mean(key, known) or " Check the name."
            raise InputError(f"--param {key}: no command of these jobs has {{{key}}}.{hint}")


def _take_along(store: Store, freed: Sequence[int]) -> None:
    """Takes over other hosts' freed jobs, whose workers will have left while they were blocked."""
    for job in (get_job(store, job_id) for job_id in freed):
        if job.owner and not job.in_flight and job.state in ("waiting", "held"):
            take(store, job)


def _stranded(store: Store, target: Target) -> list[Job]:
    """Finds the jobs that wait on a host whose worker is away."""
    away = [peer.name for peer in known_peers(store).values() if peer.is_away]
    waiting = target.selection._replace(states=("waiting",))
    return [job for host in away for job in select_jobs(store, waiting._replace(owner=host))]


def _resumable(store: Store, target: Target, changes: Changes) -> list[Job]:
    states = (*UNSUCCESSFUL, *(SUCCEEDED if changes.from_step else ()))
    jobs = list(select_jobs(store, target.selection._replace(states=states, without_replaced=True)))
    # A blocked job waits for others, unless those are its own children. A gather needs new values too.
    takes_blocked = changes.from_step or (changes.params and target.batch)
    jobs = [job for job in jobs if job.state != "blocked" or takes_blocked or _broken_children(store, job)]
    jobs += _stranded(store, target)
    if changes.from_step and not any(
        changes.from_step == s.name for j in jobs if j.plan.gather for s in j.steps
    ):
        jobs = [job for job in jobs if not job.plan.gather] or jobs  # the gather follows them by itself
    elif changes.from_step:
        jobs = [job for job in jobs if job.plan.gather]
    if jobs or target.batch:
        return jobs
    job = next(select_jobs(store, target.selection))
    if job.replaced_by:
        raise InputError(
            f"batch {job.replaced_by} has taken over the workspace of job {job.id}. Resume that batch."
        )
    if job.state == "blocked":
        blockers = format_ids(ranges_of(gates.awaited_jobs(store, job.id, "broken")), most=20)
        raise InputError(
            f"job {job.id} is blocked by {blockers}. Run `jobfit resume {blockers}`, which frees it."
        )
    hint = " To run it again, name a step with --from." if job.state in SUCCEEDED else ""
    raise InputError(f"job {job.id} is {job.state}; only failed, killed and lost jobs are resumed.{hint}")


def _broken_children(store: Store, job: Job) -> list[int]:
    return gates.awaited_jobs(store, job.id, "broken", purpose="children") if job.broken_gates else []


class _Resumption:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._config = config
        self._fitting: set[int] = set()
        self._known: dict[tuple[str, int], tuple[Job, Any, Any]] = {}

    def resume_all(self, jobs: Sequence[Job], changes: Changes, is_rehearsal: bool) -> None:
        self._is_rehearsal = is_rehearsal
        self._batches: set[int] = set()
        self.ids: set[int] = set()
        self.notices: list[str] = []
        if jobs and changes.params:
            _check_params_are_used(jobs, changes.params)
        for job in jobs:
            self._resume(job, changes)
        self._mend_gathers()

    def _once(self, look: Callable[[Job, A], T], job: Job, argument: A) -> T:
        """Calls a function that looks at files, unless it has been called for this very job already."""
        key = (look.__name__, job.id)
        if key not in self._known or self._known[key][:2] != (job, argument):
            self._known[key] = (job, argument, look(job, argument))
        result: T = self._known[key][2]
        return result

    def _resume(self, job: Job, changes: Changes) -> None:
        if job.id in self.ids or job.replaced_by:
            return
        step = _step_index(job, changes.from_step) if changes.from_step else job.step
        step = self._first_intact(job, step)
        # Going back unasked would redo hours of work for the sake of a shared log.
        if changed := self._once(_changed_in_place, job, step):
            self.notices.append(
                f"job {job.id} goes on with {changed[0]} as its last run changed it;"
                " to make it anew, see --from"
            )
        if job.state == "skipped" and changes.from_step:  # or it would be skipped again
            job = job._replace(plan=job.plan._replace(skip_if_exists=None, skip_if=None))
        self._revive(self._once(self._changed, job, changes), step)
        for child_id in _broken_children(self._store, job):
            child = find_job(self._store, child_id)
            if child and (child.state in RESUMABLE or _broken_children(self._store, child)):
                self._resume(child, Changes())

    def _mend_gathers(self) -> None:
        """A gather needs the files of the jobs that are done too, and is out of date once any runs again."""
        for batch in (get_batch(self._store, batch_id) for batch_id in sorted(self._batches)):
            gather = find_job(self._store, batch.last_job) if batch.out else None
            if not gather or not gather.plan.gather or gather.replaced_by:
                continue
            members = Selection([(batch.first_job, batch.last_job - 1)], SUCCEEDED, without_replaced=True)
            for job in select_jobs(self._store, members):
                if job.step and (step := self._first_intact(job, job.step)) < job.step:
                    self._revive(job, step)
            members_run = any(batch.first_job <= job_id < gather.id for job_id in self.ids)
            if members_run and not gather.in_flight and (gather.step or gather.state in RESUMABLE):
                self._revive(gather, 0)

    def _revive(self, job: Job, step: int) -> None:
        goes_back = step < job.step
        revived = job._replace(step=step, miss_bytes=None) if goes_back else job
        if not (self._is_rehearsal or revive(self._store, revived)):
            latest = get_job(self._store, job.id)
            self.notices.append(
                f"job {job.id} is {latest.state}: {latest.owner or 'another host'} got to it first"
            )
            return
        if goes_back and not self._is_rehearsal:
            forget_children(self._store, job.id, step)
        self.ids.add(job.id)
        self._batches.add(job.batch)

    def _first_intact(self, job: Job, step: int) -> int:
        if not job.spec.workspace or not step:
            return step
        progress = self._once(self._progress, job, step)
        if (first := len(progress.finished)) < step:
            where = os.path.basename(job.spec.workspace)
            self.notices.append(
                f"job {job.id} ({where}) goes back to step {job.steps[first].name!r}: {progress.why}"
            )
        return first

    def _progress(self, job: Job, step: int) -> Progress:
        each = cache(partial(workspaces_of, self._store, job.batch))
        scope = Scope(job.plan, job.spec, job.id, 0, each=each, workspace_of=partial(folder_of, self._store))
        return progress_on_resume(scope, job.outputs[:step])

    def _changed(self, job: Job, changes: Changes) -> Job:
        if changes.params:
            job = job._replace(spec=with_params(job.plan, job.spec, changes.params, self._store.caller))
        if changes.need == Need() and not changes.kind:
            return job
        renamed = (
            {"kind": changes.kind, "kind_template": changes.kind if "{" in changes.kind else None}
            if changes.kind
            else {}
        )
        steps = tuple(s._replace(need=changes.need.over(s.need), **renamed) for s in job.plan.steps)  # type: ignore[arg-type]
        plan, own = job.plan._replace(steps=steps), job.spec.step
        spec = job.spec._replace(step=own and steps[0]._replace(run=own.run, kind=changes.kind or own.kind))
        if job.batch not in self._fitting or changes.need.templates:
            cluster = get_batch(self._store, job.batch).cluster
            check_steps(self._store, self._config, cluster, steps_of(plan, spec), plan)
            self._fitting.add(job.batch)
        return job._replace(
            plan=plan,
            spec=spec,
            miss_bytes=None
            if changes.need.mem is not None or "mem" in changes.need.templates
            else job.miss_bytes,
        )


def _changed_in_place(job: Job, step: int) -> list[str]:
    return changed_in_place(job.spec.workspace, step) if job.spec.workspace else []


def _step_index(job: Job, label: str) -> int:
    index = step_named(job, label)
    if index > job.step:
        raise InputError(
            f"job {job.id} has not finished step {job.next_step.name!r}, which comes before {label!r}."
        )
    return index
