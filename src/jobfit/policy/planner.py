"""Which step starts next.

The planner sees one head per lane of the queue, never the queue itself, and picks one start:

1. Higher priority goes first. Within a priority, heads that have waited past the threshold go oldest first,
   and the rest by how far their job has come, then by the largest share of the pool.
2. A step takes all of its grant or none. One that doesn't fit is passed by those that do.
3. The first overdue head that doesn't fit holds a reservation, if the end of running steps would let it
   start. Those behind it then start only where that won't delay it.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from jobfit.model.resources import Resources
from jobfit.model.states import WaitReason

MAX_PASSES = 100
"""This is how often a reservation may be passed on the word of learned durations, which can be wrong."""

_NO_LIMIT = 1 << 100
_IDLE_ENOUGH = 0.8  # a core never measures as wholly idle


class Head(NamedTuple):
    """The next step of one lane."""

    job_id: int
    need: Resources
    priority: int = 0
    steps_done: int = 0
    waiting_since: float = 0.0
    """This is when it became its lane's head."""
    expected_s: float | None = None
    limit_s: float | None = None
    disk_room_bytes: int | None = None
    """This is what is free on its file system, less what running steps will still write."""
    passes: int = 0
    """This is how often `Decision.passed` has named it."""
    kind: str = ""
    is_trial: bool = False


class Running(NamedTuple):
    held: Resources
    """This is the larger of its grant and its use."""
    started_at: float = 0.0
    expected_s: float | None = None
    limit_s: float | None = None
    waits: bool = False
    """It waits for other jobs. A reservation that counted on its end could keep those very jobs out."""


class Capacity(NamedTuple):
    pool: Resources
    """With no disk, there is no ledger of disk."""
    memory_bytes: int
    """This is what is really there: free memory, plus what the running steps use."""
    guaranteed_millicpus: int
    idle_millicpus: int
    reserve_after_s: float


class Decision(NamedTuple):
    start: Head | None
    reasons: Mapping[int, WaitReason] = MappingProxyType({})
    """This is why each head waits, by job id, when nothing starts."""
    passed: int | None = None
    """This is the holder of the reservation, if this start passes it on the word of learned durations."""


def plan(heads: Sequence[Head], capacity: Capacity, running: Sequence[Running], now: float) -> Decision:
    """Returns the one head to start now, or why none can."""
    if not heads:
        return Decision(None)
    reach, free = _room(capacity, running)
    if waiting := [step for step in running if step.waits]:
        running = [step for step in running if not step.waits]
        for step in waiting:
            reach = reach.plus(step.held, -1)
    overdue_since = now - capacity.reserve_after_s
    if len(heads) > 1:
        heads = sorted(heads, key=lambda head: _rank(head, capacity.pool, overdue_since))

    reasons: dict[int, WaitReason] = {}
    holder: Head | None = None
    reservation: _Reservation | None = None
    for head in heads:
        disk_is_full = head.disk_room_bytes is not None and head.need.disk_bytes > max(
            0, head.disk_room_bytes
        )
        if reason := "disk" if disk_is_full else free.lacks(head.need):
            reasons[head.job_id] = reason
            # Draining the pool for a head that still couldn't start would stall everyone for nothing.
            if not (holder or disk_is_full or head.waiting_since > overdue_since or reach.lacks(head.need)):
                holder = head
            continue
        if holder is None:
            return Decision(head)
        reservation = reservation or _reserve(holder, reach, free, running, now)
        if reservation.surely_allows(head):
            return Decision(head)
        if holder.passes < MAX_PASSES and reservation.likely_allows(head):
            return Decision(head, passed=holder.job_id)
        reasons[head.job_id] = "reservation"
    return Decision(None, reasons)


def _room(capacity: Capacity, running: Sequence[Running]) -> tuple[Resources, Resources]:
    """Returns what steps could have if none ran, given the machine's other load, and what is left of that."""
    pool = capacity.pool
    grants = [step.held for step in running]
    held = Resources(  # This is much quicker than `plus` for each.
        millicpus=sum(each.millicpus for each in grants),
        memory_bytes=sum(each.memory_bytes for each in grants),
        disk_bytes=sum(each.disk_bytes for each in grants),
        gpus=sum(each.gpus for each in grants),
        named={name: sum(each.named.get(name, 0) for each in grants) for name in pool.named},
    )
    millicpus = pool.millicpus
    if capacity.guaranteed_millicpus < millicpus:
        idle = int(max(0, capacity.idle_millicpus) / _IDLE_ENOUGH)
        millicpus = min(millicpus, max(capacity.guaranteed_millicpus, held.millicpus + idle))
    memory_bytes = min(pool.memory_bytes, capacity.memory_bytes)
    reach = pool._replace(
        millicpus=millicpus, memory_bytes=memory_bytes, disk_bytes=pool.disk_bytes or _NO_LIMIT
    )
    return reach, reach.plus(held, -1)


def _rank(head: Head, pool: Resources, overdue_since: float) -> tuple[int, int, float, float, int]:
    if head.waiting_since <= overdue_since:
        return -head.priority, 0, head.waiting_since, -head.steps_done, head.job_id
    need = head.need
    share = max(need.millicpus / (pool.millicpus or 1), need.memory_bytes / (pool.memory_bytes or 1))
    if need.gpus:
        share = max(share, need.gpus / (pool.gpus or 1))
    if pool.disk_bytes:
        share = max(share, need.disk_bytes / pool.disk_bytes)
    return -head.priority, 1, -head.steps_done, -share, head.job_id


class _Reservation(NamedTuple):
    surely_spare: Resources
    """This is what the holder won't need, in whatever order the running steps end."""
    likely_spare: Resources
    """This is what it won't need if they end when expected."""
    starts_in_s: float

    def surely_allows(self, head: Head) -> bool:
        ends_in_time = head.limit_s is not None and head.limit_s <= self.starts_in_s
        return ends_in_time or not self.surely_spare.lacks(head.need)

    def likely_allows(self, head: Head) -> bool:
        if self.starts_in_s <= 0:
            return False
        ends_in_time = head.expected_s is not None and head.expected_s <= self.starts_in_s
        return ends_in_time or not self.likely_spare.lacks(head.need)


def _reserve(
    holder: Head, reach: Resources, free: Resources, running: Sequence[Running], now: float
) -> _Reservation:
    surely_free = free
    for step in running:
        if reach.plus(step.held, -1).lacks(holder.need):  # the holder can't start before this one has ended
            surely_free = surely_free.plus(step.held)

    likely_free, starts_in_s = free, 0.0
    for step in sorted(running, key=lambda step: _time_left_s(step, now)):
        likely_free, starts_in_s = likely_free.plus(step.held), _time_left_s(step, now)
        if not likely_free.lacks(holder.need):
            break
    return _Reservation(surely_free.plus(holder.need, -1), likely_free.plus(holder.need, -1), starts_in_s)


def _time_left_s(step: Running, now: float) -> float:
    """Returns how long a step should still run. It is 0 if the step is late, or of unknown length."""
    lengths = [seconds for seconds in (step.expected_s, step.limit_s) if seconds is not None]
    return max(0.0, step.started_at + min(lengths) - now) if lengths else 0.0
