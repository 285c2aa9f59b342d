"""Opens attempts for a cluster's waiting steps, and packs those that ask for the same into arrays."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobfit.backends.batch.holds import ArrayKey
from jobfit.backends.batch.sizes import Miss, request_for, site_for
from jobfit.backends.heads import Candidate
from jobfit.backends.remote.starting import contested_in_use, may_go, open_remote
from jobfit.backends.service import Context
from jobfit.formats.codec import encode
from jobfit.formats.orders import Order
from jobfit.model.text import as_unicode
from jobfit.policy.cluster_sizing import USUAL_DEFAULT_BYTES
from jobfit.policy.sizing import Sizing
from jobfit.queue.arrays import Sent
from jobfit.queue.attempts import attempts_so_far
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob
from jobfit.queue.lifecycle import end_job
from jobfit.schedulers.arrays import Size, new_token
from jobfit.schedulers.routing import cannot_hold
from jobfit.schedulers.site import Site, known_site
from jobfit.settings.clusters import ClusterSettings


class Packed(NamedTuple):
    sent: Sent
    orders: Sequence[Order]
    request: ArrayKey


def own_heads(context: Context, settings: ClusterSettings) -> list[Candidate]:
    """Returns the heads that go to the scheduler as jobs of their own."""
    heads = context.heads.on(settings.name)
    return [head for head in heads if head.job.next_step.need.wants_own_job] if settings.pilots else heads


def pack(
    context: Context, settings: ClusterSettings, most: int, room_for: Callable[[int, ArrayKey], int | None]
) -> list[Packed]:
    """Takes up to `most` steps from the queue, by priority. The caller stores the arrays.

    `room_for` takes a lane and what its head asks for, and says how many such steps may go.
    """
    store, groups = context.store, dict[ArrayKey, list[tuple[StoredJob, Order]]]()
    in_use, known = contested_in_use(context, settings.name), known_site(store.layout, settings)
    held = set[int]()
    while most:
        heads = [
            h for h in own_heads(context, settings) if h.lane.id not in held and may_go(context, h, in_use)
        ]
        if not heads:
            break
        head = min(heads, key=Candidate.place_in_line)
        step = head.job.next_step
        site = site_for(store, settings, known, head.batch.environment, step.need)
        sizing, size = _sized(context, settings, site, head)
        request = ArrayKey(head.batch.environment, size, _limits(head))
        if (room := room_for(head.lane.id, request)) is not None and len(groups.get(request, ())) >= room:
            held.add(head.lane.id)
            continue
        # The limits may have changed since it was submitted.
        if problem := cannot_hold(settings, site, step.need):
            end_job(store, head.job, "failed", "cannot-start", f"it can never start: {problem}")
        elif order := open_remote(context, head, "batch", sizing):
            order = order._replace(time_limit_s=size.time_s) if order.checkpoint else order
            groups.setdefault(request, []).append((head.job, order))
            in_use.update(step.need.resources)
        context.heads.advance(head.lane.id)
        most -= 1
    arrays = []
    for request, tasks in groups.items():
        for first in range(0, len(tasks), settings.max_array):
            part = tasks[first : first + settings.max_array]
            attempts = [(job.id, job.serial + 1) for job, _ in part]
            label = "+".join(dict.fromkeys(as_unicode(job.next_step.name) for job, _ in part))
            stored = {**encode(request.size), "label": label}
            sent = Sent(new_token(), settings.name, request.environment, stored, attempts)
            arrays.append(Packed(sent, [order for _, order in part], request))
    return arrays


def _sized(context: Context, settings: ClusterSettings, site: Site, head: Candidate) -> tuple[Sizing, Size]:
    """Sizes a head's step. As a call of its own, it shows in a traceback which job an error is about."""
    model, miss = context.models.of(head.lane.kind), _miss(context.store, head.job)
    return request_for(settings, site, head.job.next_step, head.features, model, miss)


def _limits(head: Candidate) -> tuple[tuple[str, tuple[int, ...]], ...]:
    context = head.batch.process_context
    return tuple((name, tuple(limit)) for name, limit in context.limits.items()) if context else ()


def _miss(store: Store, job: StoredJob) -> Miss:
    earlier = [attempt for attempt in attempts_so_far(store, job) if attempt.step == job.step]
    memory_bytes = job.miss_bytes
    if memory_bytes is not None and not any(attempt.memory_bytes for attempt in earlier):
        # The scheduler's default was too little, and the last measurement may be far below it.
        memory_bytes = max(memory_bytes, USUAL_DEFAULT_BYTES)
    timed_out_s = [attempt.duration_s or 0 for attempt in earlier if attempt.reason == "timeout"]
    return Miss(memory_bytes, max(timed_out_s, default=None))
