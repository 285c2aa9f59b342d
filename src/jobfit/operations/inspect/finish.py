"""The estimated end of this host's queue, for those who must start quickly when there is none."""

import time
from typing import NamedTuple

from jobfit.operations.pool import current_pool
from jobfit.queue.batches import count_states
from jobfit.queue.db.store import Store
from jobfit.queue.worker_lock import worker_is_running
from jobfit.settings.config import Config


class Finish(NamedTuple):
    at: float
    is_complete: bool
    """If not, some steps could not be estimated, and it will be later."""


def queue_finish(store: Store, config: Config) -> Finish | None:
    if not count_states(store).keys() & {"waiting", "running"} or not worker_is_running(store.layout):
        return None
    from jobfit.operations.inspect.forecast import forecast

    estimate = forecast(store, config, current_pool(store, config))
    return estimate and Finish(time.time() + estimate.seconds, estimate.is_complete)
