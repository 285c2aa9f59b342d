"""How long the tasks of a trace take on a simulated machine, by how they are sized.

    python benchmarks/simulation.py TRACE.csv...

The real planner, estimator, sizing and guard decide everything; only the clock and the tasks are simulated.
A trace has no dependencies, so all of its tasks wait from the start, in a lane per kind. A task holds half of
its peak for the first quarter of its run, then all of it. When tasks want more CPUs than there are, all slow
down alike. A task that the guard stops starts again from nothing.

    requested   the memory that the workflow's authors asked for, and the true CPUs (a trace has no request)
    learned     nothing declared and no history
    perfect     the true memory, CPUs and duration
    bound       the CPU time, the memory x time or the longest task: no schedule beats it
"""

from __future__ import annotations

import argparse
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path

from jobfit.model.plan import Step
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import Run
from jobfit.model.units import GIB, format_duration, to_millicpus
from jobfit.operations.backtest import read_trace
from jobfit.policy.guard import Watched, choose_victims
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.planner import Capacity, Head, Running, plan
from jobfit.policy.sizing import SETTLE_S, Sibling, Situation, Sizing, size_step

POOL = Resources(32_000, 128 * GIB)
CAPACITY = Capacity(POOL, POOL.memory_bytes, POOL.millicpus, 0, reserve_after_s=30)
UNDECLARED = Step("task", "task", "argv")
EARLY_SHARE_OF_RUN, EARLY_SHARE_OF_PEAK = 0.25, 0.5


@dataclass
class Job:
    id: int
    input_bytes: int
    peak_bytes: int
    runtime_s: float
    cpus: float
    requested_bytes: int
    last_miss_bytes: int | None = None


@dataclass
class Lane:
    jobs: deque[Job] = field(default_factory=deque)
    model: KindModel = field(default_factory=KindModel)
    since: float = 0.0
    passes: int = 0
    sizing: Sizing | None = None


@dataclass(eq=False)
class Attempt:
    job: Job
    lane: Lane
    sizing: Sizing
    started_at: float
    grew_at: float
    done_s: float = 0.0
    at_peak: bool = False

    @property
    def used_bytes(self) -> int:
        return int(self.job.peak_bytes * (1 if self.at_peak else EARLY_SHARE_OF_PEAK))

    @property
    def work_to_next_change_s(self) -> float:
        return self.job.runtime_s * (1 if self.at_peak else EARLY_SHARE_OF_RUN) - self.done_s

    def as_running(self) -> Running:
        grant = self.sizing.grant
        held = Resources(grant.millicpus, max(grant.memory_bytes, self.used_bytes))
        return Running(held, self.started_at, self.sizing.expected_s)

    def as_sibling(self, now: float) -> Sibling:
        used = Usage(self.job.cpus, self.used_bytes)
        return Sibling(
            now - self.started_at, now - self.grew_at, used, self.sizing.grant, self.job.input_bytes
        )


class Machine:
    def __init__(self, kinds: list[list[Job]], sized_by: str) -> None:
        self.lanes = [Lane(deque(Job(**vars(job)) for job in jobs)) for jobs in kinds]
        self.sized_by = sized_by
        self.attempts: list[Attempt] = []
        self.now = 0.0
        self.stopped = 0

    def run(self) -> float:
        self.start_what_fits()
        while self.attempts:
            self.advance()
            self.guard()
            self.start_what_fits()
        if any(lane.jobs for lane in self.lanes):
            raise RuntimeError("tasks are still waiting on an empty machine")
        return self.now

    def start_what_fits(self) -> None:
        while True:
            running = [attempt.as_running() for attempt in self.attempts]
            free_bytes = POOL.memory_bytes - sum(step.held.memory_bytes for step in running)
            by_lane = defaultdict(list)
            for attempt in self.attempts:
                by_lane[id(attempt.lane)].append(attempt)
            lanes, heads = {}, []
            for lane in filter(lambda lane: lane.jobs, self.lanes):
                if lane.sizing is None or lane.sizing.provisional:
                    lane.sizing = self.size(lane, by_lane[id(lane)], free_bytes)
                if not lane.sizing.wait_for_trial:
                    job_id, sizing = lane.jobs[0].id, lane.sizing
                    lanes[job_id] = lane
                    heads.append(
                        Head(
                            job_id, sizing.grant, 0, False, lane.since, sizing.expected_s, passes=lane.passes
                        )
                    )
            decision = plan(heads, CAPACITY, running, self.now)
            if decision.start is None:
                return
            if decision.passed is not None:
                lanes[decision.passed].passes += 1
            lane = lanes[decision.start.job_id]
            self.attempts.append(Attempt(lane.jobs.popleft(), lane, lane.sizing, self.now, self.now))
            lane.since, lane.passes, lane.sizing = self.now, 0, None

    def size(self, lane: Lane, siblings: list[Attempt], free_bytes: int) -> Sizing:
        job = lane.jobs[0]
        if self.sized_by == "learned":
            seen = [attempt.as_sibling(self.now) for attempt in siblings]
            situation = Situation(POOL, 1.0, free_bytes, len(lane.jobs), seen, job.last_miss_bytes)
            return size_step(UNDECLARED, job.input_bytes, lane.model, situation)
        perfect = self.sized_by == "perfect"
        memory_bytes = job.peak_bytes if perfect else max(job.requested_bytes, job.peak_bytes)
        grant = Resources(to_millicpus(job.cpus), min(memory_bytes, POOL.memory_bytes))
        return Sizing(grant, 1, job.runtime_s if perfect else None, False, False, self.sized_by)

    def advance(self) -> None:
        """Go to the next moment at which a task grows, settles or ends."""
        speed = min(1.0, POOL.millicpus / 1000 / sum(attempt.job.cpus for attempt in self.attempts))
        waits = [attempt.work_to_next_change_s / speed for attempt in self.attempts]
        unlearned = [
            attempt for attempt in self.attempts if self.sized_by == "learned" and not attempt.lane.model.runs
        ]
        waits += [left_s for a in unlearned if (left_s := a.grew_at + 1.01 * SETTLE_S - self.now) > 1e-6]
        wait_s = max(0.0, min(waits))
        self.now += wait_s
        for attempt in list(self.attempts):
            attempt.done_s += wait_s * speed
            if attempt.work_to_next_change_s > 1e-6:
                continue
            if attempt.at_peak:
                self.end(attempt, out_of_memory=False)
            else:
                attempt.at_peak, attempt.grew_at = True, self.now

    def guard(self) -> None:
        attempts = list(self.attempts)
        watched = [
            Watched(key, a.sizing.grant.memory_bytes, a.used_bytes, True, a.started_at)
            for key, a in enumerate(attempts)
        ]
        for key in choose_victims(watched, POOL.memory_bytes, True, available_bytes=POOL.memory_bytes):
            victim = attempts[key]
            self.end(victim, out_of_memory=True)
            victim.job.last_miss_bytes = victim.used_bytes
            victim.lane.jobs.appendleft(victim.job)
            self.stopped += 1

    def end(self, attempt: Attempt, out_of_memory: bool) -> None:
        self.attempts.remove(attempt)
        job, elapsed_s = attempt.job, self.now - attempt.started_at
        speed = attempt.done_s / elapsed_s if elapsed_s else 1.0
        used = Usage(job.cpus * speed, attempt.used_bytes)
        attempt.lane.model.add(
            Run(job.input_bytes, elapsed_s, attempt.sizing.grant, used, out_of_memory, speed < 0.95)
        )
        attempt.lane.sizing = None


def read_kinds(path: Path) -> list[list[Job]]:
    kinds = defaultdict(list)
    for number, task in enumerate(read_trace(str(path))):
        if None in (task.input_bytes, task.peak_bytes, task.runtime_s) or task.peak_bytes > POOL.memory_bytes:
            continue
        cpus = min(task.cpus or 1.0, POOL.millicpus / 1000)
        job = Job(number, task.input_bytes, task.peak_bytes, task.runtime_s, cpus, task.requested_bytes or 0)
        kinds[task.workflow, task.step].append(job)
    return list(kinds.values())


def lower_bound_s(jobs: list[Job]) -> float:
    mean_share_of_peak = 1 - EARLY_SHARE_OF_RUN * (1 - EARLY_SHARE_OF_PEAK)
    return max(
        sum(job.cpus * job.runtime_s for job in jobs) * 1000 / POOL.millicpus,
        sum(job.peak_bytes * job.runtime_s for job in jobs) * mean_share_of_peak / POOL.memory_bytes,
        max(job.runtime_s for job in jobs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    paths = parser.parse_args().traces
    print("Makespan of learned sizes on 32 CPUs and 128G, and its ratio to the others (below 1 is sooner)")
    print(f"{'trace':12}{'tasks':>7}{'learned':>10}{'requested':>11}{'perfect':>9}{'bound':>7}{'stopped':>9}")
    for path in paths:
        kinds = read_kinds(path)
        jobs = [job for kind in kinds for job in kind]
        learning = Machine(kinds, "learned")
        learned_s = learning.run()
        requested_s, perfect_s = Machine(kinds, "requested").run(), Machine(kinds, "perfect").run()
        print(
            f"{path.stem:12}{len(jobs):7}{format_duration(learned_s):>10}{learned_s / requested_s:11.2f}"
            f"{learned_s / perfect_s:9.2f}{learned_s / lower_bound_s(jobs):7.2f}{learning.stopped:9}",
            flush=True,
        )


if __name__ == "__main__":
    main()
