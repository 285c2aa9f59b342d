"""Opens the next attempt of a lane's head, wherever it will run."""

from __future__ import annotations

import time
from collections.abc import Mapping

from jobfit.backends.heads import Candidate
from jobfit.backends.orders import prepare, result_exists
from jobfit.backends.service import Context
from jobfit.formats.orders import Order
from jobfit.formats.records import Exit, Record
from jobfit.model.errors import InputError
from jobfit.model.plan import LOCAL
from jobfit.queue.attempts import Intent
from jobfit.queue.lifecycle import begin_attempt, end_job
from jobfit.queue.outcomes import close_attempt


def open_attempt(
    context: Context, head: Candidate, intent: Intent, threads: int, variables: Mapping[str, str]
) -> Order | None:
    """None if the job is skipped instead, or its command cannot be put together."""
    store, job, is_local = context.store, head.job, intent.cluster == LOCAL
    try:
        if result_exists(store, job, head.scope):
            end_job(store, job, "skipped")
            return None
        order, products = prepare(
            store, context.config, job, head.scope, intent.grant, threads, variables, is_local
        )
    except InputError as error:
        begin_attempt(store, job, intent)
        close_attempt(store, job.id, job.serial + 1, Record(exit=Exit(time.time(), error=str(error))))
        return None
    begin_attempt(store, job, intent._replace(command=order.display, products=products))
    return order
