"""Short steps on four CPUs of the test Slurm: in two 2-CPU pilots, and as one Slurm job each.

Every step asks for a quarter of the node's memory. That holds both ways to four at a time, while Slurm is
still given all the jobs at once, as one array. Submission and the pilots' start are included. Needs root.
"""

from __future__ import annotations

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from harness import medians, report, seconds

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.clusters import open_site, until
from support.pilots import configure_pilots

PILOTS = {"cpus": 2, "mem": "8G", "time": "10m", "idle_exit": "2s", "max_total": 2}


def run(steps: int, in_pilots: bool) -> float:
    with open_site("slurm", alone=True) as site:
        if in_pilots:
            configure_pilots(site, PILOTS)
        site.jobfit("status")  # compiles jobfit, as installing it would
        work = ("--cpus", "1", "--mem", "4G", "--sweep", f"n=1..{steps}", "-c", "echo {n} >> ran")
        took_s = seconds(lambda: site.submit("--wait", *work))
        ran = sorted(map(int, (site.home / "ran").read_text().split()))
        if ran != list(range(1, steps + 1)):
            sys.exit("the steps did not run exactly once each")
        until(lambda: not site.queued())
    return took_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["JOBFIT_TEST_CLUSTERS"] = "1"
    ways = {"in two 2-CPU pilots": True, "as one Slurm job each": False}
    took_s = medians({way: partial(run, arguments.steps, ways[way]) for way in ways}, arguments.rounds)
    for way, figure in took_s.items():
        report(f"{arguments.steps} short steps {way}", f"{figure:.1f} s")
    with_pilots_s, without_s = took_s.values()
    report("pilots against one job per step", f"{without_s / with_pilots_s:.1f} times as fast")


if __name__ == "__main__":
    main()
