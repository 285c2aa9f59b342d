"""The first job of each lane: all that the worker holds of the queue, however long that is.

Looking at a job's files happens in a thread, for which a turn waits only a moment. A head that takes longer
is passed over until the look is done, so slow files hold up neither the other lanes, nor commands, nor the
guard.
"""

import functools
import heapq
import time
from collections.abc import Sequence
from typing import Any

from jobfit.backends.orders import Draft, draft_order, names_files, scope_of
from jobfit.command.build import input_bytes
from jobfit.command.scope import Scope
from jobfit.model.states import WaitReason
from jobfit.queue.attempts import count_open
from jobfit.queue.batches import get_batch
from jobfit.queue.jobs import Job, first_in_lane
from jobfit.queue.lanes import Lane, explain_lane, get_lane, ready_lanes
from jobfit.queue.store import Store
from jobfit.system.file_work import FileWork

_MOST_LANES = 1000
_LOOK_AHEAD = 32
_PATIENCE_S = 0.25  # This holds for each look, and for all the looks of one turn together.


class Candidate:
    def __init__(self, store: Store, lane: Lane, job: Job) -> None:
        self.lane = lane
        self.job = job
        self.batch = get_batch(store, job.batch)
        self.scope = scope_of(store, job)
        self.input_bytes: int | None = None
        self.look: FileWork[Any] | None = None
        """The latest look at its files."""
        self.drafting: FileWork[Draft] | None = None
        self.since = time.monotonic()
        self.behind: dict[int, Candidate] = {}

    @property
    def is_ready(self) -> bool:
        return not self.look or self.look.is_done

    def place_in_line(self) -> tuple[int, int, int]:
        """For a cluster: by priority, then the job that is furthest along, then the oldest."""
        return -self.job.priority, -self.job.step, self.job.id


class Heads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._heads: dict[int, Candidate] = {}
        self._stale = True
        self._left_out = False
        self._slow_looks: list[FileWork[Any]] = []
        self._patience_s = _PATIENCE_S

    def on(self, cluster: str) -> list[Candidate]:
        """None while a look has yet to get its moment, so that chance does not change the order of starts."""
        if self._slow_looks and time.monotonic() < self._slow_looks[-1].began_at + _PATIENCE_S:
            return []
        return [head for head in self._heads.values() if head.lane.cluster == cluster and head.is_ready]

    def is_looking(self) -> bool:
        return bool(self._slow_looks)

    def clusters(self) -> set[str]:
        return {head.lane.cluster for head in self._heads.values()}

    def invalidate(self) -> None:
        self._stale = True

    def forget(self) -> None:
        """After a rollback."""
        self._heads.clear()
        self._stale = True

    def refresh(self) -> None:
        store, slow = self._store, self._slow_looks
        self._slow_looks, self._patience_s = [], _PATIENCE_S
        for look in slow:
            self._wait_for(look)
        if self._stale or (self._left_out and len(self._heads) < _MOST_LANES // 2):
            self._reload()
        for lane_id in store.changed_lanes:
            self.advance(lane_id)
        store.changed_lanes.clear()

    def advance(self, lane_id: int) -> Candidate | None:
        """Look at a lane again, after its head was started or ended."""
        jobs = first_in_lane(self._store, lane_id)
        known = self._heads.pop(lane_id, None)
        head = self._adopt(jobs[0], known) if jobs else None
        return head if head and head.is_ready else None

    def with_input_sizes(self, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """All of them, or none if that takes too long."""
        look = FileWork(functools.partial(_measure_inputs, candidates))
        for candidate in candidates:
            candidate.look = look
        return candidates if self._wait_for(look) else ()

    def draft_for(self, head: Candidate, threads: int, memory_bytes: int) -> Draft | None:
        """None if that takes too long. The draft is then kept for when the head is next chosen."""
        scope = head.scope._replace(threads=threads, memory_bytes=memory_bytes)
        if not names_files(head.job):
            return draft_order(scope)
        if head.drafting and _is_within(draft := head.drafting.result(), scope):
            return draft
        head.look = head.drafting = FileWork(functools.partial(draft_order, scope))
        return head.drafting.result() if self._wait_for(head.drafting) else None

    def smallest_behind(self, head: Candidate) -> Candidate | None:
        """Of the next few in its lane, the one with the least input, if that is less than the head's."""
        known, head.behind = head.behind, {}
        for job in first_in_lane(self._store, head.lane.id, _LOOK_AHEAD)[1:]:
            is_known = job.id in known and known[job.id].job == job
            head.behind[job.id] = known[job.id] if is_known else Candidate(self._store, head.lane, job)
        if new := [each for each in head.behind.values() if not each.look]:
            self.with_input_sizes(new)
        sized = [
            each for each in (head, *head.behind.values()) if each.is_ready and each.input_bytes is not None
        ]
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
        head = known if known and known.job == job else Candidate(self._store, lane, job)
        self._heads[lane.id] = head
        if not head.look:
            self.with_input_sizes([head])
        if not head.is_ready:
            self.explain(head, "disk", "its files are being looked at")
        return head

    def _wait_for(self, look: FileWork[Any]) -> bool:
        now = time.monotonic()
        is_done = look.wait(min(self._patience_s, look.began_at + _PATIENCE_S - now))
        self._patience_s -= time.monotonic() - now
        if is_done:
            look.result()
        else:
            self._slow_looks.append(look)
        return is_done


def _measure_inputs(candidates: Sequence[Candidate]) -> None:
    for candidate in candidates:
        candidate.input_bytes = None if candidate.job.plan.unreadable else input_bytes(candidate.scope)


def _is_within(draft: Draft, scope: Scope) -> bool:
    """Whether the grant that the command was told of is still there."""
    fits_memory = not scope.step.self_sized_memory or draft.scope.memory_bytes <= scope.memory_bytes
    return fits_memory and draft.scope.threads <= scope.threads
