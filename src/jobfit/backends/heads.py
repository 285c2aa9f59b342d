"""The first job of each lane: all that the worker holds of the queue, however long that is."""

from __future__ import annotations

import heapq
import time

from jobfit.backends.orders import scope_of
from jobfit.command.build import input_bytes
from jobfit.model.states import WaitReason
from jobfit.queue.attempts import count_open
from jobfit.queue.batches import get_batch
from jobfit.queue.jobs import Job, first_in_lane
from jobfit.queue.lanes import Lane, explain_lane, get_lane, ready_lanes
from jobfit.queue.store import Store

_MOST_LANES = 1000
_LOOK_AHEAD = 32


class Candidate:
    def __init__(self, store: Store, lane: Lane, job: Job) -> None:
        self.lane = lane
        self.job = job
        self.batch = get_batch(store, job.batch)
        self.scope = scope_of(store, job)
        self.input_bytes = input_bytes(self.scope)
        self.since = time.monotonic()
        self.behind: dict[int, Candidate] = {}

    def place_in_line(self) -> tuple[int, int, int]:
        """For a cluster: by priority, then the job that is furthest along, then the oldest."""
        return -self.job.priority, -self.job.step, self.job.id


class Heads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._heads: dict[int, Candidate] = {}
        self._stale = True
        self._left_out = False

    def on(self, cluster: str) -> list[Candidate]:
        return [head for head in self._heads.values() if head.lane.cluster == cluster]

    def clusters(self) -> set[str]:
        return {head.lane.cluster for head in self._heads.values()}

    def invalidate(self) -> None:
        self._stale = True

    def forget(self) -> None:
        """After a rollback."""
        self._heads.clear()
        self._stale = True

    def refresh(self) -> None:
        store = self._store
        if self._stale or (self._left_out and len(self._heads) < _MOST_LANES // 2):
            self._reload()
        for lane_id in store.changed_lanes:
            self.advance(lane_id)
        store.changed_lanes.clear()

    def advance(self, lane_id: int) -> Candidate | None:
        """Look at a lane again, after its head was started or ended."""
        jobs = first_in_lane(self._store, lane_id)
        known = self._heads.pop(lane_id, None)
        return self._adopt(jobs[0], known) if jobs else None

    def smallest_behind(self, head: Candidate) -> Candidate | None:
        """Of the next few in its lane, the one with the least input, if that is less than the head's."""
        known, head.behind = head.behind, {}
        for job in first_in_lane(self._store, head.lane.id, _LOOK_AHEAD)[1:]:
            is_known = job.id in known and known[job.id].job == job
            head.behind[job.id] = known[job.id] if is_known else Candidate(self._store, head.lane, job)
        sized = [each for each in (head, *head.behind.values()) if each.input_bytes is not None]
        smallest = min(sized, key=lambda each: each.input_bytes or 0, default=head)
        return None if smallest is head else smallest

    def room_in_batch(self, head: Candidate) -> int | None:
        """How many more of its batch may run at once, if that is limited."""
        most = head.batch.max_running
        return max(0, most - count_open(self._store, *head.batch.ids)) if most else None

    def explain(self, head: Candidate, reason: WaitReason, detail: str | None = None) -> None:
        """Say why the jobs of this head's lane wait."""
        if (reason, detail) != (head.lane.reason, head.lane.detail):
            explain_lane(self._store, head.lane.id, reason, detail)
            head.lane = head.lane._replace(reason=reason, detail=detail)

    def _reload(self) -> None:
        jobs = (job for lane_id in ready_lanes(self._store) for job in first_in_lane(self._store, lane_id))
        first = heapq.nsmallest(_MOST_LANES + 1, jobs, key=lambda job: (-job.priority, job.id))
        known, self._heads = self._heads, {}
        for job in first[:_MOST_LANES]:
            self._adopt(job, known.get(job.lane))
        self._stale, self._left_out = False, len(first) > _MOST_LANES

    def _adopt(self, job: Job, known: Candidate | None) -> Candidate | None:
        lane = known.lane if known else get_lane(self._store, job.lane)
        if lane is None:
            return None
        head = self._heads[lane.id] = (
            known if known and known.job == job else Candidate(self._store, lane, job)
        )
        return head
