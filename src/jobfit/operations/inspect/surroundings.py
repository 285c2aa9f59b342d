"""A job's folder, variables and last command, for a shell in which to try it by hand."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from jobfit.backends.orders import scope_of
from jobfit.command.build import Command, build_command
from jobfit.model.errors import InputError
from jobfit.queue.attempts import attempts_of
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.inheritance import need_variables
from jobfit.queue.jobs import get_job
from jobfit.queue.plans import load_environment


class Surroundings(NamedTuple):
    environment: Mapping[str, str]
    umask: int
    shell: Command
    """It starts the shell, inside the step's conda environment, modules or container."""
    command: Command | None
    """It is None if it cannot be put together any more."""
    display: str


def surroundings(store: Store, job_id: int, shell: str) -> Surroundings:
    job, attempts = get_job(store, job_id), attempts_of(store, job_id)
    if not job.steps or job.plan.unreadable:
        raise InputError(job.plan.unreadable or f"job {job_id} is a barrier, so it has no command.")
    last, batch = attempts[-1] if attempts else None, get_batch(store, job.batch)
    scope = scope_of(store, job)._replace(step_index=last.step if last else min(job.step, len(job.steps) - 1))
    if last:
        scope = scope._replace(
            threads=last.threads or max(1, math.ceil(last.millicpus / 1000)), memory_bytes=last.memory_bytes
        )
    step = scope.step._replace(form="argv", run="", argv=("bash" if scope.step.container else shell,))
    entering = build_command(scope._replace(job=job.spec._replace(step=step)))
    try:
        command = build_command(scope)
    except InputError:
        command = None
    environment = dict(load_environment(store, batch.environment))
    environment |= {
        **need_variables(scope.step.need, str(scope.threads), {**environment, **entering.env}),
        **entering.env,
        "PWD": scope.cwd,
    }
    environment |= {"JOBFIT_CPUS": str(scope.threads), "JOBFIT_RESULT": "/dev/null"}
    environment["PATH"] = ":".join(filter(None, (*entering.path_prefix, environment.get("PATH"))))
    display = command.display if command else last.command if last else scope.step.run
    return Surroundings(environment, batch.umask, entering, command, display)
