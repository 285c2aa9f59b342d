"""A submission, and all that is checked before any of it is stored."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jobfit.backends.lookup import check_steps
from jobfit.command.needs import steps_of
from jobfit.model.errors import InputError
from jobfit.model.ids import IdRange, format_ids, parse_ids, ranges_of
from jobfit.model.plan import JobSpec, Plan, Step
from jobfit.operations.kinds import Kinds
from jobfit.operations.targets import known_ranges
from jobfit.protocol.expand import Expansion, expand
from jobfit.protocol.request import Request
from jobfit.queue.jobs import Selection, folder_of
from jobfit.queue.removal import cleaned_failures
from jobfit.queue.store import Store
from jobfit.settings.config import Config
from jobfit.system.caller import Caller

if TYPE_CHECKING:
    from jobfit.protocol.freshness import Progress


class Submission(NamedTuple):
    request: Request
    """The request says what to run. The other fields say how to queue it."""
    cluster: str | None = None
    max_running: int | None = None
    priority: int = 0
    after: Sequence[str] = ()
    after_any: Sequence[str] = ()
    hold: bool = False
    child: bool = False
    unique: str | None = None
    start_at: float | None = None
    force: bool = False


class Checked(NamedTuple):
    submission: Submission
    expansion: Expansion
    cluster: str
    after: Sequence[IdRange]
    after_any: Sequence[IdRange]
    out_was_used: bool
    notices: Sequence[str]
    kinds: Kinds


def check(store: Store, config: Config, submission: Submission, caller: Caller | None = None) -> Checked:
    """Changes nothing. The caller is the store's own, unless another is given."""
    caller = caller or store.caller
    cluster = submission.cluster or config.default_cluster
    check_steps(store, config, cluster, (), Plan((), submission.request.cwd))  # Is there such a cluster?
    after, after_any = (
        known_ranges(store, parse_ids(ids)) for ids in (submission.after, submission.after_any)
    )
    if gone := cleaned_failures(store, Selection(after)):
        raise InputError(
            f"job {format_ids(gone, most=5)} did not succeed and has been cleaned away, so nothing could"
            " start after it. Leave it out of --after, or use --after-any."
        )
    request = submission.request._replace(
        references=config.references,
        uploads=config.uploads,
        user_bin=config.user_bin,
        check_files=not (after or after_any),
    )
    if not os.path.isdir(request.cwd) and request.check_files:
        raise InputError(f"--cwd {request.cwd} is not a folder.")
    out_was_used = False
    if request.protocol:
        from jobfit.operations.out_folder import check_out, next_free_out

        request = request._replace(
            out=os.path.realpath(os.path.join(caller.path("."), request.out))
            if request.out
            else next_free_out(request.cwd)
        )
        out_was_used = check_out(request.out or "")
    kinds = Kinds(store)
    expansion = kinds.settle(expand(request, caller), is_chosen=bool(request.kind))
    after += known_ranges(store, ranges_of(expansion.after))
    for plan in expansion.plans:
        check_steps(store, config, cluster, _distinct_steps(expansion, plan), plan)
    return Checked(submission, expansion, cluster, after, after_any, out_was_used, expansion.notices, kinds)


def _distinct_steps(expansion: Expansion, plan: Plan) -> Sequence[Step]:
    """Needs with placeholders differ from job to job."""
    if not any(step.has_templates for step in plan.steps):
        return plan.steps
    steps = {}
    for job in [expansion.gather[1]] if expansion.gather and plan.gather else expansion.jobs():
        try:
            steps.update({repr(step.need): step for step in steps_of(plan, job)})
        except InputError as error:
            raise InputError(f"the job {job.name!r}: {error}") from None
    return list(steps.values())


def jobs_with_progress(store: Store, checked: Checked) -> Iterator[tuple[Plan, JobSpec, Progress | None]]:
    """Yields each job, the gather last, with the results that a reused OUT already holds of it."""
    expansion = checked.expansion
    if not checked.out_was_used or checked.submission.force:
        yield from ((expansion.plan, spec, None) for spec in expansion.jobs())
        yield from [(*expansion.gather, None)] if expansion.gather else ()
        return
    from jobfit.command.scope import Scope
    from jobfit.protocol.freshness import Progress, progress_on_submit

    def progress_of(scope: Scope) -> Progress:
        return progress_on_submit(scope._replace(workspace_of=partial(folder_of, store)))

    workspaces, some_will_run = [], False
    for spec in expansion.jobs():
        progress = progress_of(Scope(expansion.plan, spec, 0, 0))
        some_will_run = some_will_run or len(progress.finished) < len(expansion.plan.steps)
        workspaces.append(spec.workspace or "")
        yield expansion.plan, spec, progress
    if expansion.gather and some_will_run:
        yield *expansion.gather, Progress((), "jobs that it gathers will run")
    elif expansion.gather:
        yield *expansion.gather, progress_of(Scope(*expansion.gather, 0, 0, each=lambda: workspaces))
