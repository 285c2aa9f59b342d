"""What a decision costs, with no processes and no database.

    python benchmarks/planner.py

One decision on a full pool of 256 cores, with a head for each of 1,000 kinds; then all that the policy does
for one no-op job on two slots.
"""

from __future__ import annotations

import heapq
import random
import statistics
import time

from jobfit.model.plan import Step
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import Features, Run
from jobfit.model.units import GIB, MIB
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.planner import Capacity, Head, Running, plan
from jobfit.policy.sizing import Situation, size_step


def large_pool(kinds: int = 1000, starts: int = 3000) -> None:
    rng = random.Random(1)
    pool = Resources(256_000, 1024 * GIB)
    capacity = Capacity(pool, pool.memory_bytes, pool.millicpus, 0, reserve_after_s=30)
    heads = [
        Head(
            lane,
            Resources(rng.choice([100, 1000, 1000, 1000, 2000, 4000, 16_000]), int(2 ** rng.uniform(26, 34))),
            expected_s=2 ** rng.uniform(3, 11),
        )
        for lane in range(kinds)
    ]
    ends: list[tuple[float, int]] = []
    running: dict[int, Running] = {}
    costs_s, now, busy_cpu_s, started = [], 0.0, 0.0, 0
    while started < starts:
        steps = list(running.values())
        before_s = time.perf_counter()
        decision = plan(heads, capacity, steps, now)
        costs_s.append(time.perf_counter() - before_s)
        if decision.passed is not None:
            holder = heads[decision.passed]
            heads[decision.passed] = holder._replace(passes=holder.passes + 1)
        if head := decision.start:
            started += 1
            running[started] = Running(head.need, now, head.expected_s)
            heapq.heappush(ends, (now + head.expected_s * rng.uniform(0.8, 1.2), started))
            heads[head.job_id] = head._replace(waiting_since=now, passes=0)
        else:
            end, key = heapq.heappop(ends)
            busy_cpu_s += (end - now) * sum(step.held.millicpus for step in steps)
            now = end
            del running[key]
    costs_s.sort()
    print(
        f"256 cores, {kinds} kinds: a decision takes {statistics.median(costs_s) * 1e3:.2f} ms (median), "
        f"{costs_s[len(costs_s) * 99 // 100] * 1e3:.2f} ms (99th percentile); "
        f"{busy_cpu_s / now / pool.millicpus:.0%} of the CPUs stay granted"
    )


def no_op_jobs(jobs: int = 20_000) -> None:
    rng = random.Random(1)
    pool = Resources(2000, 4 * GIB)
    capacity = Capacity(pool, pool.memory_bytes, pool.millicpus, 0, reserve_after_s=30)
    step, model, situation = Step("true", "true", "argv"), KindModel(), Situation(pool, 1.0, GIB, 100)
    grant = Resources(1000, 16 * MIB)
    runs = [
        Run(0, rng.uniform(0.001, 0.003), grant, Usage(rng.uniform(0.4, 1), rng.randrange(MIB, 3 * MIB), 0))
        for _ in range(jobs)
    ]
    one, two = [Running(grant)], [Running(grant)] * 2
    before_s = time.process_time()
    for run in runs:
        model.add(run)
        heads = [Head(1, size_step(step, Features(0), model, situation).grant)]
        plan(heads, capacity, one, 0.0)
        plan(heads, capacity, two, 0.0)
    cost_s = (time.process_time() - before_s) / jobs
    print(f"A no-op job: learning from it, sizing it and two decisions take {cost_s * 1e6:.0f} us")


if __name__ == "__main__":
    large_pool()
    no_op_jobs()
