"""Says once for each cluster that pilots would serve a submission much better than a job for each step."""

import contextlib
import os
from statistics import median

from jobfit.model.plan import LOCAL
from jobfit.queue.batches import StoredBatch
from jobfit.queue.db.store import Store
from jobfit.queue.history.runs import load_runs
from jobfit.queue.jobs import get_job
from jobfit.schedulers.site import site_path
from jobfit.settings.config import Config

_SHORT_S = 120
_MANY_UNKNOWN = 1000


def better_way(store: Store, config: Config, batch: StoredBatch) -> str | None:
    count, step = batch.last_job - batch.first_job + 1, get_job(store, batch.first_job).steps[0]
    if (name := step.cluster_in(batch.cluster)) == LOCAL:
        return None
    if (settings := config.cluster(name)).pilots or step.need.wants_own_job:
        return None
    times_s = [run.duration_s for run in load_runs(store, step.kind) if run.duration_s is not None]
    if median(times_s) > _SHORT_S if times_s else count < _MANY_UNKNOWN:
        return None
    with contextlib.suppress(OSError):
        os.close(os.open(f"{site_path(store.layout, settings)}.advised", os.O_CREAT | os.O_EXCL, 0o600))
        when = "They are short, so" if times_s else "If they take only a minute or two,"
        return (
            f"these {count:,} jobs each wait in the queue of {name}. {when} pilots would run them far sooner,"
            f" many to an allocation: add the line [[clusters.{name}.pilots]] to {config.path}"
        )
    return None
