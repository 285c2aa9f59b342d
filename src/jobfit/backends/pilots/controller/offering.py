"""Opens attempts for a cluster's waiting steps, a bounded window of them at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from jobfit.backends.heads import Candidate, Heads
from jobfit.backends.models import Models
from jobfit.backends.remote.starting import contested_in_use, may_go, open_remote
from jobfit.backends.service import Context
from jobfit.formats.fleets import fleet_folder
from jobfit.formats.offers import Offer, Offers, Ticket
from jobfit.formats.orders import Order
from jobfit.model.pilots import Demand, Partition, room_of
from jobfit.model.resources import Resources
from jobfit.model.runs import Features
from jobfit.policy.placement import Placement, place, why_no_partition
from jobfit.policy.provisioning import how_many_fit, shape_for
from jobfit.queue.attempts import attempts_so_far, jobs_in_flight
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob
from jobfit.queue.lanes import ready_ids
from jobfit.settings.pilots import PilotSettings

MOST_PER_TURN = 200  # others wait for the database meanwhile
_LEAST_WINDOW, _MOST_WINDOW = 64, 1000
_MOST_OFFERS = 4000
_MOST_COUNTED = 100_000


def place_job(
    store: Store,
    models: Models,
    job: StoredJob,
    kind: str,
    features: Features,
    partitions: Sequence[Partition],
) -> Placement:
    step = job.next_step
    earlier = attempts_so_far(store, job)
    cut_s = [a.duration_s or 0.0 for a in earlier if a.step == job.step and a.outcome == "lost"]
    siblings = len(ready_ids(store, job.lane, _LEAST_WINDOW)) if step.self_sized_cpus else 1
    return place(
        step, features, models.of(kind), partitions, siblings, job.miss_bytes, max(cut_s, default=0.0)
    )


def heads_for_pilots(heads: Heads, cluster: str) -> list[Candidate]:
    return [head for head in heads.on(cluster) if not head.job.next_step.need.wants_own_job]


def open_offers(
    context: Context,
    cluster: str,
    on_offer: Iterable[Offer],
    partitions_for: Callable[[Candidate], Sequence[Partition]],
) -> tuple[list[tuple[Offer, Order]], bool]:
    """Opens attempts for the waiting steps that have partitions to go to, and says whether more are left.

    A lane has only so many offers out at a time. Those of a lower priority do not count.
    """
    heads = context.heads
    by_lane: dict[int, Counter[int]] = {}
    needs: dict[int, Resources] = {}
    for offer in on_offer:
        by_lane.setdefault(offer.ticket.lane, Counter())[offer.ticket.priority] += 1
        needs[offer.ticket.lane] = offer.need
    in_use, opened = contested_in_use(context, cluster), []
    room = _MOST_OFFERS - sum(counts.total() for counts in by_lane.values())

    left = MOST_PER_TURN
    for first in sorted(heads_for_pilots(heads, cluster), key=Candidate.place_in_line):
        head: Candidate | None = first
        while head and left and may_go(context, head, in_use) and (partitions := partitions_for(head)):
            lane = head.lane.id
            ahead = sum(n for priority, n in by_lane.get(lane, {}).items() if priority >= head.job.priority)
            if ahead and (room <= 0 or ahead >= _window(needs[lane], partitions)):
                heads.explain(head, "cluster", "others are ahead of it, waiting for a pilot")
                break
            left -= 1
            if entry := _open_offer(context, partitions, head):
                opened.append(entry)
                by_lane.setdefault(lane, Counter())[head.job.priority] += 1
                needs[lane], room = entry[0].need, room - 1
                in_use.update(head.job.next_step.need.resources)
            head = heads.advance(lane)
    return opened, not left


def demand_in_queue(store: Store, settings: PilotSettings) -> list[Demand]:
    """Returns what is on offer, and each lane behind that as its head is sized. It needs no worker."""
    offers = Offers(fleet_folder(store.layout, settings.cluster.name))
    demand = [found[0].demand for ticket in offers.tickets() if (found := offers.read(ticket))]
    heads, models = Heads(store, front_lanes=_MOST_WINDOW), Models(store)
    heads.refresh()
    for head in heads_for_pilots(heads, settings.cluster.name):
        if not why_no_partition(head.job.next_step.need, settings.partitions):
            placed = place_job(store, models, head.job, head.lane.kind, head.features, settings.partitions)
            most = head.batch.group_size or head.batch.max_running
            most = most and max(0, most - len(jobs_in_flight(store, *head.batch.ids)))
            jobs = len(ready_ids(store, head.lane.id, _MOST_COUNTED if most is None else most))
            demand.append(Demand(placed.need, jobs, placed.time_s))
    return demand


def _window(need: Resources, partitions: Sequence[Partition]) -> int:
    """Returns twice what all allowed pilots could run at once, so that the offers are all the demand."""
    at_once = sum(
        partition.max_total * how_many_fit(need, room_of(shape_for(partition, need)))
        for partition in partitions
        if partition.bounds.admit(need)
    )
    return min(max(2 * at_once, _LEAST_WINDOW), _MOST_WINDOW)


def _open_offer(
    context: Context, partitions: Sequence[Partition], head: Candidate
) -> tuple[Offer, Order] | None:
    """Sizes a head and opens its attempt. Returns None if it is skipped, or cannot start after all."""
    store, job, step = context.store, head.job, head.job.next_step
    sizing, need, time_s, _ = place_job(store, context.models, job, head.lane.kind, head.features, partitions)
    if not (order := open_remote(context, head, "pilots", sizing)):
        return None
    ticket = Ticket(head.lane.id, job.priority, job.id, job.serial + 1)
    declared = step.need.cpus is not None
    offer = Offer(ticket, need, head.batch.environment, time_s, sizing.expected_s, step.rerun, declared)
    return offer._replace(is_trial=sizing.is_trial), order
