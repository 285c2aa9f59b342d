"""How far the jobs of a submission have come in an OUT that was used before."""

from collections.abc import Iterator
from functools import cache, partial

from jobfit.command.scope import Scope
from jobfit.freshness.check import Progress, deleted_needs, progress_on_submit
from jobfit.freshness.journal import recall_journal
from jobfit.freshness.unmade import unmade_files
from jobfit.operations.submit.checking import Checked
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import folder_of

Standing = tuple[Scope, Progress | None]
"""A job, and its progress if it can have any."""


def standings(store: Store, checked: Checked) -> Iterator[Standing]:
    """A job that is not ready yet is decided when it is, since what it reads may change until then."""
    submission, parts = checked.submission, checked.expansion.parts
    is_later = bool(checked.after or checked.after_any or submission.start_at)
    members = cache(lambda: [spec.workspace or "" for spec in parts[0].jobs()])
    runs = bytearray()
    for part in parts:
        plan = part.plan
        scopes = (
            Scope(
                plan,
                spec,
                0,
                0,
                each=members if plan.gather else tuple,
                workspace_of=partial(folder_of, store),
            )
            for spec in part.jobs()
        )
        if not checked.out_was_used or submission.force:
            yield from ((scope, None) for scope in scopes)
            continue
        waits = (wait for link in part.waits for wait in link if any(map(runs.__getitem__, wait.upstream)))
        behind = {number for wait in waits for number in range(wait.first, wait.last + 1)}
        for scope in scopes:
            if len(runs) in behind and recall_journal(scope.cwd).steps:
                progress = Progress((), f"jobs that it {'gathers' if plan.gather else 'needs'} will run")
            else:
                progress = progress_on_submit(scope)
            runs.append(len(progress.finished) < len(plan.steps))
            yield scope, progress._replace(is_open=is_later or bool(runs[-1] and plan.is_linked))


def with_remade_temp(jobs: list[Standing]) -> list[Standing]:
    """For a dry run, this adds the jobs that will run again to make files that others lack."""
    needed: dict[str, int] = {}
    unmade: dict[str, str] = {}
    asked: set[object] = set()
    for number, (scope, progress) in reversed(list(enumerate(jobs))):
        if progress and (step := needed.get(scope.cwd, len(progress.finished))) < len(progress.finished):
            progress = Progress(progress.finished[:step], "its deleted temp files are needed")
            jobs[number] = scope, progress
        if progress and scope.cwd in unmade and len(progress.finished) == len(scope.plan.steps):
            progress = Progress((), f"it did not make {unmade[scope.cwd]}")
            jobs[number] = scope, progress
        lists = (
            scope.plan.stage,
            *(each if isinstance(each, int) else id(each) for each in scope.job.lists.values()),
        )
        if progress and len(progress.finished) < len(scope.plan.steps) and lists not in asked:
            asked.add(lists)
            lacking = unmade_files(scope._replace(step_index=len(progress.finished)))
            unmade.update((each.workspace, each.path) for each in lacking if each.noted_for)
            for workspace, step in deleted_needs(scope).items():
                needed[workspace] = min(step, needed.get(workspace, step))
    return jobs
