"""Real memory series on a simulated machine: today's policy beside that of the first release.

    python benchmarks/simulation.py eager.series.jsonl

First batches are 20 tasks of one kind that cannot run again, with no history. The kinds are those of the
file, and made-up ones that grow late. With history, all the tasks of the file wait at once and may run again;
each kind has learned from every other one of its tasks, and the rest are run.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from simulated_machine import GIB, MIB, Result, Task, simulate

ROOT = Path(__file__).resolve().parents[1]
FIRST_RELEASE = "6c073f6"
BATCH = 20
FIRST_BATCH_MACHINES = ((8, 32), (32, 32), (32, 128))  # CPUs and G
HISTORY_MACHINES = ((32, 32), (32, 64), (32, 128), (32, 512))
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


def total(results: Sequence[Result]) -> Result:
    return Result(
        sum(r.makespan_s for r in results),
        sum(r.stopped for r in results),
        max(r.most_bytes for r in results),
    )


def run_all(path: str, policy_name: str) -> dict[str, tuple[int, list[Result]]]:
    """Returns the number of tasks and each batch's result, by scenario."""
    import simulated_policies

    policy_of, kinds, found = getattr(simulated_policies, policy_name), read_series(path), {}
    real = [
        tasks[at : at + BATCH] for tasks in kinds.values() for at in range(0, len(tasks) - BATCH + 1, BATCH)
    ]
    for name, batches in (("real", real), ("late", list(late_growers()))):
        for cpus, gib in FIRST_BATCH_MACHINES:
            results = [simulate(batch, policy_of(cpus, gib * GIB, False), cpus, False) for batch in batches]
            found[f"first batches, {name}, {cpus} CPUs, {gib}G"] = (BATCH * len(batches), results)
    earlier, later = ([task for tasks in kinds.values() for task in tasks[half::2]] for half in (0, 1))
    for cpus, gib in HISTORY_MACHINES:
        policy = policy_of(cpus, gib * GIB, True)
        simulate(earlier, policy, cpus, True)
        found[f"with history, {cpus} CPUs, {gib}G"] = (len(later), [simulate(later, policy, cpus, True)])
    return found


def of_first_release(path: str) -> dict[str, tuple[int, list[Result]]]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        argv, env = (
            [sys.executable, __file__, path, "--policy", "FirstRelease"],
            {**os.environ, "PYTHONPATH": f"{folder}/src"},
        )
        printed = subprocess.run(argv, env=env, stdout=subprocess.PIPE, check=True).stdout
    return {
        name: (tasks, [Result(*each) for each in results])
        for name, (tasks, results) in json.loads(printed).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("series")
    parser.add_argument("--policy", help="Print only this policy's results, as JSON.")
    options = parser.parse_args()
    if options.policy:
        print(json.dumps(run_all(options.series, options.policy)))
        return
    compare(run_all(options.series, "Today"), of_first_release(options.series))


def compare(today: dict[str, tuple[int, list[Result]]], before: dict[str, tuple[int, list[Result]]]) -> None:
    print("A stopped task that cannot run again shortens a batch, so `whole` counts only batches with none.")
    print(f"{'':42}{'tasks':>6}{'stopped':>9}{'before':>8}{'makespan':>10}{'whole':>7}{'most':>7}")
    for name, (tasks, results) in today.items():
        ours, theirs = total(results), total(before[name][1])
        pairs = [
            (a, b) for a, b in zip(results, before[name][1], strict=True) if not (a.stopped or b.stopped)
        ]
        whole = (
            f"{sum(a.makespan_s for a, _ in pairs) / sum(b.makespan_s for _, b in pairs):.2f}"
            if pairs
            else "-"
        )
        print(
            f"{name:42}{tasks:6}{ours.stopped:9}{theirs.stopped:8}{ours.makespan_s / theirs.makespan_s:10.2f}"
            f"{whole:>7}{ours.most_bytes / GIB:6.0f}G"
        )


if __name__ == "__main__":
    main()
