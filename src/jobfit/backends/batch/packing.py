"""Opens attempts for a cluster's waiting steps, and packs those that ask for the same into arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from jobfit.backends.batch.sizes import Miss, request_for
from jobfit.backends.heads import Candidate
from jobfit.backends.remote.starting import contested_in_use, may_go, open_remote
from jobfit.backends.service import Context
from jobfit.formats.orders import Order
from jobfit.policy.sizing import USUAL_DEFAULT_BYTES
from jobfit.queue.arrays import Sent
from jobfit.queue.attempts import attempts_so_far
from jobfit.queue.jobs import Job
from jobfit.queue.store import Store
from jobfit.schedulers.arrays import Size, new_token
from jobfit.settings.clusters import ClusterSettings


class Packed(NamedTuple):
    sent: Sent
    orders: Sequence[Order] = ()
    """There are none on a second try, when they are in the array's folder already."""


def pack(context: Context, settings: ClusterSettings, most: int) -> list[Packed]:
    """Takes up to `most` steps from the queue, by priority. The caller stores the arrays."""
    groups: dict[tuple[int, Size], list[tuple[Job, Order]]] = {}
    in_use = contested_in_use(context, settings.name)
    for _ in range(most):
        heads = [head for head in context.heads.on(settings.name) if may_go(context, head, in_use)]
        if not heads:
            break
        head = min(heads, key=Candidate.place_in_line)
        model, miss = context.models.of(head.lane.kind), _miss(context.store, head.job)
        sizing, size = request_for(settings, head.job.next_step, head.features, model, miss)
        if order := open_remote(context, head, "batch", sizing):
            groups.setdefault((head.batch.environment, size), []).append((head.job, order))
            in_use.update(head.job.next_step.need.resources)
        context.heads.advance(head.lane.id)
    arrays = []
    for (environment, size), tasks in groups.items():
        for first in range(0, len(tasks), settings.max_array):
            part = tasks[first : first + settings.max_array]
            attempts = [(job.id, job.serial + 1) for job, _ in part]
            sent = Sent(new_token(), settings.name, environment, size._asdict(), attempts)
            arrays.append(Packed(sent, [order for _, order in part]))
    return arrays


def _miss(store: Store, job: Job) -> Miss:
    earlier = [attempt for attempt in attempts_so_far(store, job) if attempt.step == job.step]
    memory_bytes = job.miss_bytes
    if memory_bytes is not None and not any(attempt.memory_bytes for attempt in earlier):
        # The scheduler's default was too little, and the last measurement may be far below it.
        memory_bytes = max(memory_bytes, USUAL_DEFAULT_BYTES)
    timed_out_s = [attempt.duration_s or 0 for attempt in earlier if attempt.reason == "timeout"]
    return Miss(memory_bytes, max(timed_out_s, default=None))
