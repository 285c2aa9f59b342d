"""Puts the real planner, estimator, sizing and guard in charge of a simulated machine.

`Today` needs the checkout's jobfit, and each of the others that of its release.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from simulated_machine import POLLS, Attempt, Lane, Task

from jobfit.model.plan import Step
from jobfit.model.resources import Resources, Usage
from jobfit.policy import guard
from jobfit.policy.planner import Capacity, Decision, Head, Running, plan
from jobfit.policy.sizing import Sibling, Situation, Sizing, size_step


class _Policy:
    def __init__(self, cpus: int, memory_bytes: int, may_rerun: bool, model: Any, run: Any) -> None:
        self.pool = Resources(1000 * cpus, memory_bytes)
        self.step = Step("task", "task", "argv", rerun=may_rerun)
        self.models: Any = defaultdict(model)
        self._run = run

    def start(self, lanes: Sequence[Lane], now: float) -> Attempt | None:
        running = self.running()
        free_bytes = max(0, self.pool.memory_bytes - sum(step.held.memory_bytes for step in running))
        heads = {}
        for lane in lanes:
            if lane.sizing is None or lane.sizing.provisional:
                lane.sizing = self.size(lane, free_bytes, now)
            if not lane.sizing.wait_for_trial:
                job_id, need = lane.jobs[0].id, self.counted(lane.sizing)
                heads[job_id] = (
                    lane,
                    Head(job_id, need, 0, 0, lane.since, lane.sizing.expected_s, passes=lane.passes),
                )
        capacity = Capacity(self.pool, self.pool.memory_bytes, self.pool.millicpus, 0, reserve_after_s=30)
        decision = self.plan(list(heads.values()), capacity, now)
        if decision.start is None:
            return None
        if decision.passed is not None:
            heads[decision.passed][0].passes += 1
        lane = heads[decision.start.job_id][0]
        attempt = Attempt(lane.jobs.popleft(), lane, lane.sizing, now)
        lane.since, lane.passes, lane.sizing = now, 0, None
        self.begin(attempt, now)
        return attempt

    def plan(self, heads: Sequence[tuple[Lane, Head]], capacity: Capacity, now: float) -> Decision:
        return plan([head for _, head in heads], capacity, self.running(), now)

    def learn(self, attempt: Attempt, out_of_memory: bool, **more: Any) -> None:
        task, speed = attempt.job.task, attempt.done_s / (attempt.ran_s or 1)
        used = Usage(task.cpus * speed, attempt.peak_bytes if out_of_memory else task.peak_bytes)
        grant = attempt.sizing.grant
        if not out_of_memory or attempt.peak_bytes > grant.memory_bytes:
            self.models[task.kind].add(
                self._run(task.input_bytes, attempt.ran_s, grant, used, out_of_memory, speed < 0.95, **more)
            )
        attempt.lane.sizing = None


class Today(_Policy):
    """It stands in for the executor, and for the machine that the ledger reads."""

    def __init__(self, cpus: int, memory_bytes: int, may_rerun: bool) -> None:
        from jobfit.backends.executor.ledger import Ledger
        from jobfit.backends.executor.memory_guard import MemoryGuard
        from jobfit.model.runs import Run
        from jobfit.policy.learning.estimator import KindModel
        from jobfit.settings.pool import Pool

        super().__init__(cpus, memory_bytes, may_rerun, KindModel, Run)
        self.ledger = Ledger(Pool(1000 * cpus, memory_bytes, 0, (), {}, 1000 * cpus, 1, 30, True, ()), self)
        self._guard = MemoryGuard(self.ledger)
        self.running = self.ledger.running

    def available_memory_bytes(self) -> int:
        """By default the pool is 90% of the machine."""
        return int(self.pool.memory_bytes / 0.9) - sum(slot.used_bytes for slot in self.ledger.slots)

    def count_start(self, millicpus: int) -> None:
        pass

    def is_crowded(self) -> bool:
        return False

    def order(self, tasks: Sequence[Task]) -> list[Task]:
        return sorted(tasks, key=lambda task: -task.input_bytes)

    def counted(self, sizing: Sizing) -> Resources:
        return sizing.grant._replace(memory_bytes=sizing.reserved_bytes or sizing.grant.memory_bytes)

    def plan(self, heads: Sequence[tuple[Lane, Head]], capacity: Capacity, now: float) -> Decision:
        named = [head._replace(kind=lane.kind, is_trial=lane.sizing.is_trial) for lane, head in heads]
        return self.ledger.plan(named, capacity, now)

    def size(self, lane: Lane, free_bytes: int, now: float) -> Sizing:
        from jobfit.model.runs import Features

        job, siblings = lane.jobs[0], self.ledger.siblings(lane.kind, 0, now)
        situation = Situation(
            self.pool, 1, free_bytes, len(lane.jobs), siblings, job.miss_bytes, use_slack=True
        )
        return size_step(self.step, Features(job.task.input_bytes), self.models[lane.kind], situation)

    def begin(self, attempt: Attempt, now: float) -> None:
        from jobfit.backends.executor.slot import Slot
        from jobfit.model.runs import Features

        sizing, task = attempt.sizing, attempt.job.task
        running = Running(self.counted(sizing), now, sizing.expected_s)
        attempt.slot = slot = Slot(attempt.job.id, 1, "", task.kind, sizing.grant, running)
        slot.features, slot.may_rerun = Features(task.input_bytes), self.step.rerun
        slot.is_trial, slot.admitted_bytes = sizing.is_trial, sizing.reserved_bytes
        self.ledger.add(slot)

    def sample(self, attempt: Attempt, now: float) -> None:
        from jobfit.formats.records import LiveUse

        use = LiveUse(attempt.cpus, attempt.used_bytes, attempt.peak_bytes, 0, suspended=attempt.is_suspended)
        self.ledger.note_use(attempt.slot, self.judged(use), now)

    def judged(self, use: Any) -> Any:
        return use._replace(idle=use.cpus <= POLLS)

    def decide(self, now: float) -> Any:
        self.ledger.take_back_guesses(now)
        return self._guard.decide(now)

    def guard(self, attempts: Sequence[Attempt], now: float) -> list[Attempt]:
        suspended, victims = self.decide(now)
        for attempt in attempts:
            if attempt.is_suspended != (attempt.slot in suspended):
                attempt.is_suspended = attempt.slot.is_suspended = not attempt.is_suspended
                self.sample(attempt, now)
        return [attempt for attempt in attempts if attempt.slot in victims]

    def end(self, attempt: Attempt, out_of_memory: bool) -> None:
        from jobfit.formats.records import Exit

        self.ledger.remove(
            attempt.slot, None if out_of_memory else Exit(0, exit_code=0, memory_bytes=attempt.peak_bytes)
        )
        mean_bytes = int(attempt.byte_seconds / (attempt.ran_s or 1))
        self.learn(attempt, out_of_memory, values={}, mean_bytes=mean_bytes)


class SecondRelease(Today):
    def plan(self, heads: Sequence[tuple[Lane, Head]], capacity: Capacity, now: float) -> Decision:
        return Decision(None) if self.ledger.has_suspended() else _Policy.plan(self, heads, capacity, now)

    def judged(self, use: Any) -> Any:
        return use

    def decide(self, now: float) -> Any:
        return self._guard.decide(now)


class FirstRelease(_Policy):
    def __init__(self, cpus: int, memory_bytes: int, may_rerun: bool) -> None:
        from jobfit.policy.estimator import KindModel, Run

        super().__init__(cpus, memory_bytes, may_rerun, KindModel, Run)
        self._grown: dict[Attempt, tuple[int, float]] = {}

    def order(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return tasks

    def counted(self, sizing: Sizing) -> Resources:
        return sizing.grant

    def running(self) -> list[Running]:
        def held(attempt: Attempt) -> Resources:
            grant, millicpus = attempt.sizing.grant, round(1000 * attempt.cpus)
            is_busier = attempt.used_bytes and millicpus >= 1.25 * grant.millicpus
            return Resources(
                millicpus if is_busier else grant.millicpus, max(grant.memory_bytes, attempt.used_bytes)
            )

        return [Running(held(a), a.started_at, a.sizing.expected_s) for a in self._grown]

    def size(self, lane: Lane, free_bytes: int, now: float) -> Sizing:
        siblings = [
            Sibling(
                now - a.started_at,
                now - grew_at,
                Usage(a.job.task.cpus, a.peak_bytes or None),
                a.sizing.grant,
                a.job.task.input_bytes,
            )
            for a, (_, grew_at) in self._grown.items()
            if a.lane is lane
        ]
        job = lane.jobs[0]
        situation = Situation(self.pool, 1, free_bytes, len(lane.jobs), siblings, job.miss_bytes)
        return size_step(self.step, job.task.input_bytes, self.models[lane.kind], situation)

    def begin(self, attempt: Attempt, now: float) -> None:
        self._grown[attempt] = (0, now)

    def sample(self, attempt: Attempt, now: float) -> None:
        if attempt.peak_bytes > 1.05 * self._grown[attempt][0]:
            self._grown[attempt] = (attempt.peak_bytes, now)

    def guard(self, attempts: Sequence[Attempt], now: float) -> list[Attempt]:
        watched = [
            guard.Watched(key, a.sizing.grant.memory_bytes, a.used_bytes, self.step.rerun, a.started_at)
            for key, a in enumerate(attempts)
        ]
        available_bytes = int(self.pool.memory_bytes / 0.9) - sum(a.used_bytes for a in attempts)
        return [
            attempts[key]
            for key in guard.choose_victims(watched, self.pool.memory_bytes, True, available_bytes)
        ]

    def end(self, attempt: Attempt, out_of_memory: bool) -> None:
        del self._grown[attempt]
        self.learn(attempt, out_of_memory)
