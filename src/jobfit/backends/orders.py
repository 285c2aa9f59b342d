"""From a stored job to the order for its next attempt, wherever that will run."""

from __future__ import annotations

import functools
import glob
import os
from collections.abc import Mapping
from typing import NamedTuple

from jobfit.command.build import build_command, named_files, order_fields, skip_tests
from jobfit.command.scope import Scope
from jobfit.command.template import temp_patterns
from jobfit.formats.orders import Order
from jobfit.model.plan import EMPTY
from jobfit.model.resources import Resources
from jobfit.queue.attempts import attempts_so_far
from jobfit.queue.batches import child_batches, get_batch
from jobfit.queue.jobs import Job, folder_of, workspaces_of
from jobfit.queue.leftovers import is_leftover
from jobfit.queue.plans import load_environment
from jobfit.queue.store import Store
from jobfit.settings.config import Config


class Prepared(NamedTuple):
    order: Order
    products: Mapping[str, str]
    """For `Intent.products`."""


def scope_of(store: Store, job: Job) -> Scope:
    workspace = job.spec.workspace or ""
    scope = Scope(
        job.plan,
        job.spec,
        job.id,
        job.step,
        outputs=[[os.path.join(workspace, path) for path in paths] for paths in job.outputs],
        workspace_of=functools.partial(folder_of, store),
    )
    return (
        scope._replace(each=functools.cache(lambda: workspaces_of(store, job.batch)))
        if job.plan.gather
        else scope
    )


def result_exists(store: Store, job: Job, scope: Scope) -> bool:
    """The part of skipping that needs no keeper, and so no wait for a grant or in a scheduler's queue."""
    if not job.plan.skip_if_exists or job.spec.workspace or attempts_so_far(store, job):
        return False
    path = skip_tests(scope)[0]
    return bool(path and os.path.exists(path) and not is_leftover(store, path))


def prepare(
    store: Store,
    config: Config,
    job: Job,
    scope: Scope,
    grant: Resources,
    threads: int,
    extra: Mapping[str, str] = EMPTY,
    local: bool = False,
) -> Prepared:
    """`extra` variables go under the user's own. Raises InputError if the command cannot be put together."""
    step, batch = job.next_step, get_batch(store, job.batch)
    scope = scope._replace(threads=threads, memory_bytes=grant.memory_bytes)
    command = build_command(scope)
    earlier = attempts_so_far(store, job)
    result, skip_argv = skip_tests(scope) if job.plan.skip_if_exists or job.plan.skip_if else (None, None)
    files = {"stdout": command.stdout, "stderr": command.stderr, "result": result}
    products = {role: path for role, path in files.items() if path}
    may_skip = (
        not earlier and not job.step and not any(is_leftover(store, path) for path in products.values())
    )
    order = Order(
        record=store.layout.record(job.id, job.serial + 1),
        host=store.layout.host_name,
        step_index=job.step,
        grant=grant,
        **order_fields(command),
        environment=load_environment(store, batch.environment),
        variables={
            **extra,
            **command.env,
            "JOBFIT_JOB_ID": str(job.id),
            "JOBFIT_ATTEMPT": str(1 + sum(attempt.step == job.step for attempt in earlier)),
            "JOBFIT_CPUS": str(threads),
            "JOBFIT_MEMORY_BYTES": str(grant.memory_bytes),
        },
        umask=batch.umask,
        time_limit_s=step.need.time_s,
        grace_s=config.kill_grace_s,
        log_cap_bytes=config.log_cap_bytes,
        skip_path=result if may_skip else None,
        skip_argv=skip_argv if may_skip else None,
        local=local,
    )
    return Prepared(_in_workspace(store, job, scope, order) if job.spec.workspace else order, products)


def _in_workspace(store: Store, job: Job, scope: Scope, order: Order) -> Order:
    from jobfit.protocol.incremental import signature

    # The children of an earlier attempt are not run again, so what they wrote must stay.
    has_children = any(
        b.parent_step == job.step and b.child_key for b in child_batches(store, job.id, job.id)
    )
    prefix = glob.escape(scope.cwd) + "/"
    return order._replace(
        workspace=job.spec.workspace,
        step_name=job.next_step.name,
        signature=signature(scope),
        named_files=named_files(scope),
        keep_partial=job.next_step.keep_partial or has_children,
        temp=[pattern.removeprefix(prefix) for pattern in temp_patterns(scope)],
    )
