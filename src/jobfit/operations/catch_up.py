"""Stands in for the worker while none runs, so that what commands show is true."""

from __future__ import annotations

from jobfit.queue.store import Store
from jobfit.queue.worker_lock import worker_is_running
from jobfit.settings.config import Config
from jobfit.settings.pool import find_pool


def catch_up(store: Store, config: Config) -> None:
    """With no worker, read the records of attempts that have ended since the last one left."""
    if store.layout.is_shared:
        from jobfit.hosts.sync import exchange

        exchange(store)
    if worker_is_running(store.layout):
        return
    from jobfit.backends.batch.records import read_cluster_records
    from jobfit.backends.local.recovery import needs_recovery, recover

    if needs_recovery(store):
        ceiling_bytes = find_pool(config.pool, with_gpus=False).memory_bytes
        with store.transaction():
            if not worker_is_running(store.layout):
                recover(store, ceiling_bytes)
    read_cluster_records(store)
