"""Real memory series on a simulated machine, under jobfit's real policy.

    python benchmarks/simulation.py eager.series.jsonl

First batches are 20 tasks of one kind that cannot run again, with no history. The kinds are those of the
file, and made-up ones that grow late. With history, all the tasks of the file wait at once and may run again;
each kind has learned from every other one of its tasks, and the rest are run.

In a tangle, some tasks never end and others wait for each other, but each fits beside those that it needs.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from simulated_machine import GIB, IDLES, MIB, POLLS, SPINS, Result, Task, simulate
from simulated_policies import Policy

BATCH = 20
FIRST_BATCH_MACHINES = ((8, 32), (32, 32), (32, 128))  # CPUs and G
HISTORY_MACHINES = ((32, 32), (32, 64), (32, 128), (32, 512))
TANGLES, TANGLE_CPUS, TANGLE_BYTES = 200, 8, 8 * GIB
WAYS_TO_WAIT = {"idle": IDLES, "poll": POLLS, "spin": SPINS}
LATE_SHAPES = {
    "step": lambda at: 1.0 if at > 0.7 else 0.05,
    "ramp": lambda at: 0.05 + 0.95 * at,
    "square": lambda at: 0.02 + 0.98 * at**2,
    "spike": lambda at: 1.0 if 0.85 < at < 0.95 else 0.2,
    "stairs": lambda at: (int(at * 3.99) + 1) / 4,
}


def read_series(path: str) -> dict[str, list[Task]]:
    kinds = defaultdict(list)
    for row in map(json.loads, Path(path).read_text().splitlines()):
        series = [int(mib * MIB) for mib in row["memory_mib"]]
        cpus = (row["cpu_percent"] or 100) / 100
        kinds[row["step"]].append(Task(row["step"], row["input_bytes"], row["runtime_s"], cpus, series))
    return kinds


def late_growers(sizes_gib: Sequence[float] = (0.5, 2, 6)) -> Iterator[list[Task]]:
    draw = random.Random(1).uniform
    for name, shape in LATE_SHAPES.items():
        for gib in sizes_gib:
            peaks = [gib * GIB * draw(0.85, 1.15) for _ in range(BATCH)]
            yield [
                Task(name, 0, 600 * draw(0.8, 1.2), 1, [int(p * shape(n / 49)) for n in range(50)])
                for p in peaks
            ]


def tangle(seed: int, waiting_cpus: float) -> list[Task]:
    """Returns tasks that never end, tasks that wait for a lock or on a pipe, and bystanders.

    All of those that wait fit in the pool together, with any one bystander, so an order of finishing exists.
    """
    draw, tasks = random.Random(seed), []

    def add(share: float, shape: str | None = None, **waits: Any) -> None:
        sizes = [LATE_SHAPES[shape](n / 49) if shape else 1 for n in range(50)]
        series = [int(share * TANGLE_BYTES * size) for size in sizes]
        runtime_s = draw.choice((5, 60, 600)) * draw.uniform(0.8, 1.2)
        tasks.append(Task(f"kind {len(tasks)}", 0, runtime_s, 1, series, waiting_cpus=waiting_cpus, **waits))

    shapes, share = list(LATE_SHAPES), draw.uniform(0.5, 0.7)
    if draw.random() < 0.5:
        add(share, draw.choice(shapes))
        for _ in range(draw.randint(0, 2)):
            add(draw.uniform(0.001, 0.03), after=0)
    else:
        part = draw.choice((0.01, draw.uniform(0.2, 0.5)))
        add(share * (1 - part), draw.choice(shapes), beside=1)
        add(share * part, draw.choice(shapes), beside=0)
    for _ in range(draw.randint(0, 2)):
        add(draw.uniform(0.001, 0.04), never_ends=True)
    for _ in range(draw.randint(0, 3)):
        add(draw.uniform(0.02, 0.15), draw.choice(shapes))
    return tasks


def run_tangles(waiting_cpus: float, count: int) -> tuple[int, list[Result]]:
    batches = [tangle(seed, waiting_cpus) for seed in range(count)]
    results = [simulate(b, Policy(TANGLE_CPUS, TANGLE_BYTES, False), TANGLE_CPUS, False) for b in batches]
    return sum(map(len, batches)), results


def run_all(path: str) -> dict[str, tuple[int, list[Result]]]:
    """Returns the number of tasks and each batch's result, by scenario."""
    kinds, found = read_series(path), {}
    real = [
        tasks[at : at + BATCH] for tasks in kinds.values() for at in range(0, len(tasks) - BATCH + 1, BATCH)
    ]
    for name, batches in (("real", real), ("late", list(late_growers()))):
        for cpus, gib in FIRST_BATCH_MACHINES:
            results = [simulate(batch, Policy(cpus, gib * GIB, False), cpus, False) for batch in batches]
            found[f"first batches, {name}, {cpus} CPUs, {gib}G"] = (BATCH * len(batches), results)
    earlier, later = ([task for tasks in kinds.values() for task in tasks[half::2]] for half in (0, 1))
    for cpus, gib in HISTORY_MACHINES:
        policy = Policy(cpus, gib * GIB, True)
        simulate(earlier, policy, cpus, True)
        found[f"with history, {cpus} CPUs, {gib}G"] = (len(later), [simulate(later, policy, cpus, True)])
    for name, waiting_cpus in WAYS_TO_WAIT.items():
        found[f"tangles that {name}"] = run_tangles(waiting_cpus, TANGLES)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series")
    found = run_all(parser.parse_args().series)
    print(f"{'':38}" + "".join(f"{column:>9}" for column in ("tasks", "stopped", "stalls", "hours", "most")))
    for name, (tasks, results) in found.items():
        cells = (
            tasks,
            sum(result.stopped for result in results),
            sum(result.stalled for result in results),
            f"{sum(result.makespan_s for result in results) / 3600:.1f}",
            f"{max(result.most_bytes for result in results) / GIB:.0f}G",
        )
        print(f"{name:38}" + "".join(f"{cell:>9}" for cell in cells))


if __name__ == "__main__":
    main()
