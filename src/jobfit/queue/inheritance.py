"""What a job passes on to the jobs that it submits."""

from jobfit.queue.batches import get_batch
from jobfit.queue.jobs import find_job
from jobfit.queue.plans import load_environment
from jobfit.queue.store import Store

_OWN_VARIABLES = ("JOB_ID", "ATTEMPT", "CPUS", "MEMORY_BYTES", "RECORD", "QUEUE_HOST")
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def plain_environment(store: Store) -> dict[str, str]:
    """Returns the caller's variables, without what jobfit has set for the job that the caller is part of."""
    environment = dict(store.caller.environment)
    for name in _OWN_VARIABLES:
        environment.pop(f"JOBFIT_{name}", None)
    job = find_job(store, store.enclosing_attempt[0]) if store.enclosing_attempt else None
    if job and job.in_flight and job.next_step.need.gpus is not None:
        original = load_environment(store, get_batch(store, job.batch).environment)
        environment = {name: value for name, value in environment.items() if name not in _GPU_VARIABLES}
        environment.update({name: original[name] for name in _GPU_VARIABLES if name in original})
    return environment
