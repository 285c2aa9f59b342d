"""Tells the workers of a change to the jobs: this host's, and those that run as a cluster's job.

With no cluster that has `worker = "job"`, the code for such workers is not loaded.
"""

from jobfit.model.states import UNFINISHED
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import OWN, Selection, select_ids
from jobfit.queue.worker_lock import ensure_worker, wake_worker
from jobfit.settings.config import Config


def wake_workers(store: Store, config: Config, may_start: bool) -> None:
    """Has the workers look at the queue. With `may_start`, one is started wherever jobs need it."""
    if not may_start:
        wake_worker(store.layout)
        return
    call_workers(store, config)
    if not store.layout.is_shared or select_ids(store, Selection(states=UNFINISHED, owner=OWN), 1):
        ensure_worker(store)


def give_away(store: Store, config: Config) -> None:
    if config.with_worker_job and store.layout.is_shared:
        from jobfit.hosts import worker_jobs

        worker_jobs.give_away(store, config)


def call_workers(store: Store, config: Config, has_news: bool = True) -> None:
    if config.with_worker_job and store.layout.is_shared:
        from jobfit.hosts import worker_jobs

        worker_jobs.call_workers(store, config, has_news)
