"""Opens the next attempt of a lane's head, wherever it will run."""

import time
from collections.abc import Mapping

from jobfit.backends.heads import Candidate
from jobfit.backends.orders import finish_order, result_exists
from jobfit.backends.service import Context
from jobfit.formats.codec import Undecodable
from jobfit.formats.orders import Order
from jobfit.formats.records import Exit, Record
from jobfit.model.errors import InputError
from jobfit.queue.attempts import Intent
from jobfit.queue.lifecycle import begin_attempt, end_job
from jobfit.queue.outcomes import close_attempt


def open_attempt(
    context: Context, head: Candidate, intent: Intent, threads: int, variables: Mapping[str, str]
) -> Order | None:
    """None if the job is skipped, if it cannot start, or if its files are still being looked at."""
    store, job = context.store, head.job
    if not (draft := context.heads.draft_for(head, threads, intent.grant.memory_bytes)):
        return None
    if result_exists(store, job, draft):
        end_job(store, job, "skipped")
        return None
    try:
        order = finish_order(
            store, context.config, job, draft, intent.grant, variables, intent.backend == "local"
        )
    except (InputError, Undecodable) as error:
        why = str(error) if isinstance(error, InputError) else f"its stored environment is damaged ({error})"
        begin_attempt(store, job, intent)
        close_attempt(store, job.id, job.serial + 1, Record(exit=Exit(time.time(), error=why)))
        return None
    begin_attempt(store, job, intent._replace(command=order.display, products=draft.products))
    return order
