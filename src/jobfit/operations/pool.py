"""Finds the CPUs, memory and GPUs that this host's worker may hand out."""

from jobfit.backends.lookup import backend_for
from jobfit.queue.db.store import Store
from jobfit.queue.worker_lock import pool_of_worker
from jobfit.settings.config import Config
from jobfit.settings.pool import Pool, find_pool


def current_pool(store: Store, config: Config, with_gpus: bool = True) -> Pool:
    """Returns the running worker's pool, or else the one that a worker started now would have."""
    return pool_of_worker(store) or find_pool(config.pool, with_gpus)


def most_cpus(store: Store, config: Config, cluster: str | None) -> float | None:
    """Returns the most CPUs that a step can be given, or None if it would go to a cluster."""
    if not backend_for(store, config, cluster or config.default_cluster).uses_pool:
        return None
    return current_pool(store, config, with_gpus=False).millicpus / 1000
