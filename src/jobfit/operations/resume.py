"""Continues jobs at their first unfinished step, or at an earlier one."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from jobfit.command.placeholders import column_key
from jobfit.command.scope import Scope
from jobfit.hosts.followers import recheck_followers, stop_readers
from jobfit.hosts.ownership import revive, take
from jobfit.hosts.requests import request
from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.ids import format_ids, ranges_of
from jobfit.model.plan import Need
from jobfit.model.states import RESUMABLE, SUCCEEDED, UNFINISHED, UNSUCCESSFUL, State
from jobfit.operations.catch_up import catch_up
from jobfit.operations.change import NewNeeds
from jobfit.operations.targets import Target, step_named
from jobfit.protocol.editions import edited_source
from jobfit.protocol.freshness import Progress, changed_in_place, progress_on_resume
from jobfit.queue import gates
from jobfit.queue.batches import count_states, forget_children, get_batch, halted_batches, is_halted
from jobfit.queue.jobs import (
    Job,
    Selection,
    count_selected,
    find_job,
    folder_of,
    get_job,
    select_ids,
    select_jobs,
    workspaces_of,
)
from jobfit.queue.lifecycle import recheck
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
    jobs = _chosen(store, target, changes, failed_within_s)[0]
    edited = _edited(store, jobs)
    run.resume_all([job for job in jobs if job.batch not in edited], changes, is_rehearsal=True)
    with store.transaction():
        jobs, too_old = _chosen(store, target, changes, failed_within_s)
        jobs = [job for job in jobs if job.batch not in edited]
        halted = [batch for batch in halted_batches(store) if any(job.batch == batch.id for job in jobs)]
        run.resume_all(jobs, changes, is_rehearsal=False)
        freed = {*run.reach_followers(), *store.settle()} - run.ids
        for batch in (batch for batch in halted if not is_halted(store, batch)):
            freed.update(select_ids(store, Selection([batch.ids], ("held",))))
            request(store, "release", Selection([batch.ids]))
        if store.layout.is_shared:
            _take_along(store, sorted(freed))
    if jobs and not run.ids:
        raise InputError(f"{run.notices[-1]}. See `jobfit status {jobs[-1].id}`.")
    return Resumed(sorted(run.ids), sorted(freed), too_old, [*edited.values(), *run.notices])


def _edited(store: Store, jobs: Sequence[Job]) -> dict[int, str]:
    """Returns a refusal for each batch whose protocol or sheet has been edited.

    Raises it if no other is left.
    """
    refusals, plans = {}, {job.batch: job.plan for job in jobs}
    for batch, plan in plans.items():
        if plan.out and plan.origin and not (os.path.isdir(plan.out) or os.path.isdir(plan.origin)):
            refusals[batch] = (
                f"{plan.origin} is gone, with the results of batch {batch}."
                f" If it was moved, submit again from"
                " its new place; what is up to date stays."
            )
        elif path := edited_source(plan):
            is_busy = count_states(store, batch).keys() & set(UNFINISHED)
            first = f"once it has ended (`jobfit kill --batch {batch}` ends it), " * bool(is_busy)
            refusals[batch] = (
                f"{path} has changed since batch {batch} was submitted, and `resume` would not use that."
                f" To go on with the change, keeping what is up to date, {first}run:\n  {plan.again}"
            )
    if refusals and len(refusals) == len(plans):
        raise InputError("\n".join(refusals.values()))
    return refusals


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
    one_of_each = {(job.batch, job.plan.stage, *(step.run for step in job.steps)): job for job in jobs}
    for job in one_of_each.values():
        if any(step.form == "call" for step in job.steps):
            return  # only the function knows what it takes
        known.update(job.spec.values, job.plan.values, job.plan.references)
        known.update(each.key for each in placeholders_in(job.plan._replace(steps=job.steps)) if each.key)
    for key in parse_pairs("--param", params):
        if key not in known and not any(column_key(key) in job.plan.columns for job in jobs):
            hint = did_you_mean(key, known) or " Check the name."
            raise InputError(f"--param {key}: no command of these jobs has {{{key}}}.{hint}")


def _values_that_stay(store: Store, batch: int, changed: set[int], params: Sequence[str]) -> Iterator[str]:
    """A new value for some of a pipeline's jobs is not meant to mix with the old one unnoticed."""
    from jobfit.protocol.checks import placeholders_in

    for key in parse_pairs("--param", params):
        others = (
            stage.name
            for stage in get_batch(store, batch).stage_ranges
            if not changed.issuperset(range(stage.first_job, stage.last_job + 1))
            and any(each.key == key for each in placeholders_in(get_job(store, stage.first_job).plan))
        )
        if names := ", ".join(others):
            yield f"other jobs of {names} keep their {{{key}}}. To change it for all, submit again."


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
    if label := changes.from_step:  # The jobs after those that have the step follow them by themselves.
        named = [job for job in jobs if label in (job.plan.stage, *(step.name for step in job.steps))]
        gathers = [job for job in named if job.plan.gather]
        jobs = (
            gathers
            or (named if any(job.plan.stage for job in named) else [j for j in jobs if not j.plan.gather])
            or jobs
        )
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
        self._needs = NewNeeds(store, config)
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
        self._mend_linked()
        for batch in {job.batch for job in jobs if job.plan.stage} if changes.params else ():
            self.notices += _values_that_stay(self._store, batch, {job.id for job in jobs}, changes.params)

    def reach_followers(self) -> list[int]:
        """Returns the jobs of other batches that are checked again.

        Those of the same batch count as resumed.
        """
        others = []
        for job_id in sorted(self.ids):
            if get_job(self._store, job_id).check_to is None:
                stop_readers(self._store, job_id)
        for job in recheck_followers(self._store, sorted(self.ids)):
            latest = get_job(self._store, job.id)
            if job.plan.gather and job.batch in self._batches and not latest.owner:
                recheck(self._store, latest, 0)  # A gather follows a resumed job even if nothing has changed.
                latest = get_job(self._store, job.id)
            if latest.owner and latest.in_flight:
                raise InputError(
                    f"job {job.id} comes after it, and is running on {latest.owner}. Wait for it or kill it."
                )
            if job.batch not in self._batches:
                others += [job.id] if job.state in SUCCEEDED else []
            elif job.state in RESUMABLE:
                self._revive(latest, latest.step)
            elif job.step or job.in_flight:
                self.ids.add(job.id)
        return others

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
        job = self._once(self._changed, job, changes)
        step = self._first_intact(job, step)
        # Going back unasked would redo hours of work for the sake of a shared log.
        if changed := self._once(_changed_in_place, job, step):
            self.notices.append(
                f"job {job.id} goes on with {changed[0]} as its last run changed it;"
                " to make it anew, see --from"
            )
        if job.state == "skipped" and changes.from_step:  # or it would be skipped again
            job = job._replace(plan=job.plan._replace(skip_if_exists=None, skip_if=None))
        if changes.from_step and job.check_to is not None:
            job = job._replace(check_to=min(step, job.check_to))
        self._revive(job, step)
        for child_id in _broken_children(self._store, job):
            child = find_job(self._store, child_id)
            if child and (child.state in RESUMABLE or _broken_children(self._store, child)):
                self._resume(child, Changes())

    def _mend_linked(self) -> None:
        """Jobs that read others need the results of those that are done to be there, and to be up to date."""
        for batch in (get_batch(self._store, batch_id) for batch_id in sorted(self._batches)):
            last = find_job(self._store, batch.last_job) if batch.out else None
            if not (last and (batch.stages or last.plan.gather)) or last.replaced_by:
                continue
            for job in select_jobs(self._store, Selection([batch.ids], SUCCEEDED, without_replaced=True)):
                if (
                    job.id not in self.ids
                    and job.step
                    and (step := self._first_intact(job, job.step)) < job.step
                ):
                    self._revive(job, step)

    def _revive(self, job: Job, step: int) -> None:
        goes_back = step < job.step
        revived = job._replace(step=step, miss_bytes=None) if goes_back else job
        if job.plan.is_linked and job.check_to is None:  # The check finds the `temp` files that it lacks.
            revived = revived._replace(check_to=step)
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
            where = job.name if job.plan.stage else os.path.basename(job.spec.workspace)
            self.notices.append(
                f"job {job.id} ({where}) goes back to step {job.steps[first].name!r}: {progress.why}"
            )
        return first

    def _progress(self, job: Job, step: int) -> Progress:
        each = cache(partial(workspaces_of, self._store, job.batch)) if job.plan.gather else tuple
        scope = Scope(job.plan, job.spec, job.id, 0, each=each, workspace_of=partial(folder_of, self._store))
        return progress_on_resume(scope, job.outputs[:step])

    def _changed(self, job: Job, changes: Changes) -> Job:
        if changes.params:
            job = job._replace(spec=with_params(job.plan, job.spec, changes.params, self._store.caller))
        return (
            job
            if changes.need == Need() and not changes.kind
            else self._needs.give(job, changes.need, changes.kind)
        )


def _changed_in_place(job: Job, step: int) -> list[str]:
    return changed_in_place(job.spec.workspace, step) if job.spec.workspace else []


def _step_index(job: Job, label: str) -> int:
    index = 0 if label == job.plan.stage else step_named(job, label)
    if index > job.step:
        raise InputError(
            f"job {job.id} has not finished step {job.next_step.name!r}, which comes before {label!r}."
        )
    return index
