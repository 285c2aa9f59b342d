"""The variables that follow a job's needs, and what it passes on to the jobs that it submits."""

import math
from collections.abc import Mapping

from jobfit.command.threads import thread_variables
from jobfit.model.plan import Need
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob, find_job
from jobfit.queue.plans import load_environment

_OWN_VARIABLES = ("JOB_ID", "ATTEMPT", "CPUS", "MEMORY_BYTES", "RECORD", "RESULT", "QUEUE_HOST")
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def need_variables(need: Need, threads: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables for a step's threads, ranks and GPUs. `environment` has the user's own."""
    variables = thread_variables(need, threads, environment)
    if need.gpus == 0:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if need.tasks:
        # Some versions of srun do not take the CPUs of a rank from their job.
        variables.update(JOBFIT_TASKS=str(need.ranks), SRUN_CPUS_PER_TASK=str(math.ceil(need.cpus or 1)))
    return variables


def plain_environment(store: Store) -> dict[str, str]:
    """Returns the caller's variables, without what jobfit has set for the job that the caller is part of."""
    environment = dict(store.caller.environment)
    for name in _OWN_VARIABLES:
        environment.pop(f"JOBFIT_{name}", None)
    job = find_job(store, store.enclosing_attempt[0]) if store.enclosing_attempt else None
    if job and job.in_flight:
        need, original = job.next_step.need, load_environment(store, get_batch(store, job.batch).environment)
        given = need_variables(need, store.caller.environment.get("JOBFIT_CPUS", ""), original)
        changed = [name for name in given if environment.get(name) == given[name]]
        for name in (*changed, *(_GPU_VARIABLES if need.gpus else ())):
            environment.pop(name, None)
            environment.update({name: original[name]} if name in original else {})
    return environment


def protocol_step_above(store: Store, child: StoredJob) -> tuple[StoredJob, int] | None:
    """Returns the nearest job with a workspace among a child's ancestors, and its submitting step."""
    batch = get_batch(store, child.batch)
    if not (parent := find_job(store, batch.parent or 0)):
        return None
    return (parent, batch.parent_step or 0) if parent.spec.workspace else protocol_step_above(store, parent)
