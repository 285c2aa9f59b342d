"""Chooses the next local step: sizes each lane's head, and asks the planner."""

from __future__ import annotations

from typing import NamedTuple

from jobfit.model.resources import Resources
from jobfit.model.states import WaitReason
from jobfit.model.units import format_size, from_millicpus
from jobfit.policy.estimator import Run
from jobfit.policy.planner import Capacity, Head, plan
from jobfit.policy.sizing import Situation, Sizing, size_step
from jobfit.settings.config import LOCAL
from jobfit.settings.pool import Pool
from jobfit.state.lanes import ready_ids
from jobfit.worker.heads import Candidate
from jobfit.worker.ledger import Ledger
from jobfit.worker.service import Context


class Choice(NamedTuple):
    candidate: Candidate
    sizing: Sizing
    device: int | None
    """Of the file system that it is expected to fill."""


class _Sized(NamedTuple):
    candidate: Candidate
    sizing: Sizing
    pool: Pool
    latest_run: Run | None


class Admission:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger
        self._sized: dict[int, _Sized] = {}
        self._passes: dict[int, int] = {}
        self.has_hope = False
        """Whether a step waits that this pool can hold at all."""

    def choose(self, now: float) -> Choice | None:
        """If nothing can start, each lane is told why."""
        heads, pool = self._context.heads, self._context.pool
        candidates = heads.on(LOCAL)
        if len(self._sized) > 2 * len(candidates) + 16:
            self._sized.clear()
        self.has_hope = False
        if not candidates:
            self._passes.clear()
            return None
        capacity = self._ledger.capacity(now)
        choices: dict[int, Choice] = {}
        planned = []
        free_memory_bytes = self._ledger.free_memory_bytes(capacity)
        overrunning = self._ledger.overrunning_kinds()
        for candidate in candidates:
            job, need = candidate.job, candidate.job.next_step.need
            if candidate.lane.kind in overrunning:  # it too may need more than was thought
                self._sized.pop(candidate.lane.id, None)
            sizing = self._size(candidate, capacity, free_memory_bytes, now)
            if heads.room_in_batch(candidate) == 0:
                heads.explain(
                    candidate, "max-running", f"its batch runs {candidate.batch.max_running} at a time"
                )
            elif sizing.wait_for_trial:
                heads.explain(candidate, "trial", "the first step of its kind is being measured")
            else:
                device, room = (
                    self._ledger.disk_room(candidate.scope.cwd) if sizing.grant.disk_bytes else (None, None)
                )
                choices[job.id] = Choice(candidate, sizing, device)
                waiting = (job.priority, job.step > 0, candidate.since, sizing.expected_s, need.time_s)
                planned.append(Head(job.id, sizing.grant, *waiting, room, self._passes.get(job.id, 0)))
        decision = plan(planned, capacity, self._ledger.running(), now)
        if decision.passed is not None:
            self._passes[decision.passed] = self._passes.get(decision.passed, 0) + 1
        if decision.start:
            self.has_hope = True
            return choices[decision.start.job_id]
        self.has_hope = len(planned) < len(candidates)
        for head in planned:
            candidate, reason = choices[head.job_id].candidate, decision.reasons[head.job_id]
            hopeless = pool.cannot_hold(candidate.job.next_step.need)
            self.has_hope = self.has_hope or not hopeless
            heads.explain(candidate, reason, hopeless or _describe(reason, head, capacity))
        return None

    def grant_for(self, candidate: Candidate, now: float) -> Resources:
        capacity = self._ledger.capacity(now)
        return self._size(candidate, capacity, self._ledger.free_memory_bytes(capacity), now).grant

    def _size(self, candidate: Candidate, capacity: Capacity, free_memory_bytes: int, now: float) -> Sizing:
        pool, lane, job = self._context.pool, candidate.lane, candidate.job
        model = self._context.models.of(lane.kind)
        latest_run = model.runs[-1] if model.runs else None
        known = self._sized.get(lane.id)
        unchanged = (
            known and known.candidate is candidate and known.pool is pool and known.latest_run is latest_run
        )
        if known and unchanged and not known.sizing.provisional:
            return known.sizing
        step = job.next_step
        most_siblings = pool.millicpus // 1000 + 1
        situation = Situation(
            capacity.pool,
            pool.scale,
            free_memory_bytes,
            len(ready_ids(self._context.store, lane.id, most_siblings)) if step.self_sized_cpus else 1,
            self._ledger.siblings(lane.kind, now),
            job.miss_bytes,
            capacity.memory_bytes,
        )
        sizing = size_step(step, candidate.input_bytes, model, situation)
        self._sized[lane.id] = _Sized(candidate, sizing, pool, latest_run)
        return sizing


def _describe(reason: WaitReason, head: Head, capacity: Capacity) -> str:
    need = head.need
    if reason == "cpus":
        bursting = capacity.guaranteed_millicpus < capacity.pool.millicpus
        guaranteed = (
            f"; past {from_millicpus(capacity.guaranteed_millicpus):g}, only idle ones" if bursting else ""
        )
        return f"it needs {from_millicpus(need.millicpus):g} of the CPUs{guaranteed}"
    if reason == "memory":
        others = ", which other programs are using" if need.memory_bytes > capacity.memory_bytes else ""
        return f"it needs {format_size(need.memory_bytes)} of memory{others}"
    if reason == "disk":
        full = head.disk_room_bytes is not None and head.disk_room_bytes < need.disk_bytes
        room = (
            f", and its file system has room for {format_size(max(0, head.disk_room_bytes or 0))}"
            if full
            else ""
        )
        return f"it needs {format_size(need.disk_bytes)} of disk{room}"
    if reason == "gpus":
        return f"it needs {need.gpus} of the GPUs"
    if reason == "resource":
        return "it needs " + ", ".join(f"{count} of {name}" for name, count in need.named.items())
    return "room is being kept for a step that has waited longer"
