"""What commands do for clusters with `worker = "job"`. With no such cluster they load nothing for it."""

from jobfit.queue.db.store import Store
from jobfit.settings.config import Config


def give_away(store: Store, config: Config) -> None:
    if config.with_worker_job and store.layout.is_shared:
        from jobfit.hosts import worker_jobs

        worker_jobs.give_away(store, config)


def call_workers(store: Store, config: Config, has_news: bool = True) -> None:
    if config.with_worker_job and store.layout.is_shared:
        from jobfit.hosts import worker_jobs

        worker_jobs.call_workers(store, config, has_news)
