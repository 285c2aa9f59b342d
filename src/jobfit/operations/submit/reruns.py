"""Asks the check, for each job of a submission, which steps have to run."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn

from jobfit.command.scope import Scope
from jobfit.freshness.aside import place_of_row
from jobfit.freshness.changes import Comparison
from jobfit.freshness.check import Freshness, check
from jobfit.freshness.journal import recall_journal
from jobfit.freshness.leniency import Leniency
from jobfit.freshness.reasons import Cause, Reason
from jobfit.freshness.relations.upstream import to_remake
from jobfit.operations.submit.checking import Checked
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import folder_of

_MANY, _CHUNK = 200, 5000


class Rerun(NamedTuple):
    """A job of the submission, and how much of it is up to date."""

    scope: Scope
    freshness: Freshness = Freshness()
    is_provisional: bool = False
    """What it reads may change before it is ready, so it is checked again then."""

    @property
    def will_run(self) -> bool:
        return len(self.freshness.finished) < len(self.scope.plan.steps)


def reruns(store: Store, checked: Checked, leniency: Leniency | None = None) -> Iterator[Rerun]:
    """Yields the jobs in order. In a new OUT, and with --force, all of them run and none is checked."""
    is_later = bool(checked.after or checked.after_any or checked.submission.start_at)
    runs, workspace_of = bytearray(), partial(folder_of, store)
    comparison, environment = Comparison(), lambda: store.caller.environment
    accepts = bool(leniency and leniency.accepts)
    for part in checked.expansion.parts:
        scopes = (
            Scope(part.plan, spec, 0, 0, workspace_of=workspace_of, environment=environment)
            for spec in part.jobs()
        )
        if not checked.out_was_used or checked.submission.force:
            yield from map(Rerun, scopes)
            continue
        waits = (wait for link in part.waits for wait in link if any(map(runs.__getitem__, wait.upstream)))
        behind = {number for wait in waits for number in range(wait.first, wait.last + 1)}
        while chunk := list(islice(scopes, _CHUNK)):
            late = [
                number in behind and bool(recall_journal(scope.cwd).steps)
                for number, scope in enumerate(chunk, len(runs))
            ]
            # Changes are accepted now, so that what the jobs before it then make anew still counts.
            asked = [scope for scope, is_late in zip(chunk, late, strict=True) if accepts or not is_late]
            answers = iter(_check_all(asked, comparison, leniency))
            for scope, is_late in zip(chunk, late, strict=True):
                if accepts or not is_late:
                    found = next(answers)
                if is_late:
                    found = Freshness((), Reason(Cause.UPSTREAM_WILL_RUN))
                elif not found.finished and _is_set_aside(scope):  # Only a dry run leaves it there.
                    found = Freshness((), Reason(Cause.RETURNS))
                runs.append(len(found.finished) < len(scope.plan.steps))
                yield Rerun(scope, found, is_later or bool(runs[-1] and part.plan.links))


def _check_all(scopes: list[Scope], comparison: Comparison, leniency: Leniency | None) -> list[Freshness]:
    """Checks the jobs, and has a fork do half of them if they are many."""
    here = partial(check, comparison=comparison, leniency=leniency)
    if len(scopes) < _MANY or (leniency and leniency.accepts):
        return list(map(here, scopes))
    from jobfit.operations.submit.halving import in_halves

    def in_fork(scope: Scope) -> tuple[Freshness, set[str]]:
        return here(scope._replace(workspace_of=_without_database)), software

    software = leniency.software if leniency else set()
    first = here(scopes[0])  # The fork then knows of the inputs that the jobs share.
    rest = in_halves(scopes[1:], lambda scope: (here(scope), software), in_fork)
    software.update(rest[-1][1])  # The last result brings the fork's copy of the set.
    return [first, *(found for found, _ in rest)]


def _without_database(job_id: int) -> NoReturn:
    raise RuntimeError("A fork must not use the connection of its parent, which then checks these jobs.")


def _is_set_aside(scope: Scope) -> bool:
    return not os.path.lexists(scope.cwd) and os.path.isdir(place_of_row(scope.plan.out or "", scope.cwd))


def with_remade_files(jobs: list[Rerun]) -> list[Rerun]:
    """For a dry run, marks the jobs that the worker will run again, to make files that later jobs lack."""
    needed: dict[str, tuple[int, Reason]] = {}
    asked: set[object] = set()
    for number, job in reversed(list(enumerate(jobs))):
        scope = job.scope
        if scope.cwd in needed:
            job = jobs[number] = job._replace(freshness=job.freshness.back_to(*needed[scope.cwd]))
        lists = (scope.plan.stage, *(id(scope.job.list_of(scope.plan, key)) for key in scope.job.lists))
        if job.freshness.reason and scope.plan.links and lists not in asked:
            asked.add(lists)
            for workspace, need in to_remake(scope._replace(step_index=len(job.freshness.finished))).items():
                needed[workspace] = min(need, needed.get(workspace, need), key=lambda each: each[0])
    return jobs
