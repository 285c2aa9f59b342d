"""A submission, and all that is checked before any of it is stored."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jobfit.model.errors import InputError
from jobfit.model.ids import IdRange, parse_ids, ranges_of
from jobfit.model.plan import LOCAL, JobSpec, Need, Plan, Step
from jobfit.model.units import format_size
from jobfit.operations.targets import known_ranges
from jobfit.protocol.expand import Expansion, expand
from jobfit.protocol.request import Request
from jobfit.queue.jobs import folder_of
from jobfit.queue.store import Store
from jobfit.queue.worker_lock import instructions_for, pool_of_worker, worker_pid
from jobfit.settings.config import Config
from jobfit.settings.pool import find_pool
from jobfit.system.caller import Caller

if TYPE_CHECKING:
    from jobfit.protocol.incremental import Standing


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


def check(store: Store, config: Config, submission: Submission, caller: Caller | None = None) -> Checked:
    """Changes nothing. The caller is the store's own, unless another is given."""
    caller = caller or store.caller
    cluster = submission.cluster or config.default_cluster
    if cluster != LOCAL:
        config.cluster(cluster)
    after, after_any = (
        known_ranges(store, parse_ids(ids)) for ids in (submission.after, submission.after_any)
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
    expansion = expand(request, caller)
    after += known_ranges(store, ranges_of(expansion.after))
    for plan in (expansion.plan, *(expansion.gather or ())[:1]):
        check_fit(store, config, [step for step in plan.steps if step.local or cluster == LOCAL], plan)
        if cluster != LOCAL:
            from jobfit.operations.clusters import check_cluster

            check_cluster(config, cluster, [step for step in plan.steps if not step.local], plan)
    return Checked(submission, expansion, cluster, after, after_any, out_was_used, expansion.notices)


def check_fit(store: Store, config: Config, steps: Sequence[Step], plan: Plan) -> None:
    """Refuse a local step that could never start."""
    declared = [step for step in steps if step.need._replace(time_s=None) != Need()]
    if not declared:
        return
    # A running worker may not have noticed a change to the configuration yet, but it soon will.
    settings = instructions_for(store, worker_pid(store.layout)).over(config.pool)
    running = pool_of_worker(store)
    if running and settings.gpu_ids is None:
        settings = settings._replace(gpu_ids=tuple(running.gpu_ids))
    pool = find_pool(settings, with_gpus=any(step.need.gpus for step in declared))
    for step in declared:
        if problem := pool.cannot_hold(step.need) or _beyond_file_system(step.need, plan.out or plan.cwd):
            what = f"step {step.name!r}" if plan.out else "this job"
            remedy = f"Ask for less, change [pool] in {config.path}, or use --cluster."
            raise InputError(f"{what} can never start: {'; '.join([problem, *pool.notices])}. {remedy}")


def _beyond_file_system(need: Need, folder: str) -> str | None:
    if not isinstance(need.disk, int):
        return None
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    status = os.statvfs(folder)
    total_bytes = status.f_blocks * status.f_frsize
    if 0 < total_bytes < need.disk:
        asked, total = format_size(need.disk), format_size(total_bytes)
        return f"it needs {asked} of disk and the whole file system of {folder} has {total}"
    return None


def standings(store: Store, checked: Checked) -> Iterator[tuple[Plan, JobSpec, Standing | None]]:
    """Yields each job, the gather last, with the results that a reused OUT already holds of it."""
    expansion = checked.expansion
    if not checked.out_was_used or checked.submission.force:
        yield from ((expansion.plan, spec, None) for spec in expansion.jobs())
        yield from [(*expansion.gather, None)] if expansion.gather else ()
        return
    from jobfit.command.scope import Scope
    from jobfit.protocol.incremental import Standing, standing_on_submit

    def standing_of(scope: Scope) -> Standing:
        return standing_on_submit(scope._replace(workspace_of=partial(folder_of, store)))

    workspaces, some_will_run = [], False
    for spec in expansion.jobs():
        standing = standing_of(Scope(expansion.plan, spec, 0, 0))
        some_will_run = some_will_run or len(standing.finished) < len(expansion.plan.steps)
        workspaces.append(spec.workspace or "")
        yield expansion.plan, spec, standing
    if expansion.gather and some_will_run:
        yield *expansion.gather, Standing((), "jobs that it gathers will run")
    elif expansion.gather:
        yield *expansion.gather, standing_of(Scope(*expansion.gather, 0, 0, each=lambda: workspaces))
