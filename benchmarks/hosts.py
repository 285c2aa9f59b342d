"""What a shared state directory costs, against a local one, as the queue grows.

    python benchmarks/hosts.py [JOBS]

Both are on this machine's disk, so this measures jobfit's own work and not a network's.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("jobfit")
REPEATS = 5
SUMMARY = ("status", "--json", "--summary")
ONE_MORE = ("submit", "--no-worker", "--hold", "--", "true")


def seconds(folder, host, *arguments):
    environment = {**os.environ, "JOBFIT_STATE_DIR": f"{folder}/state", "JOBFIT_HOST": host}
    environment["JOBFIT_CONFIG"] = f"{folder}/config.toml"
    began = time.perf_counter()
    subprocess.run([PROGRAM, *arguments], env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def measure(jobs, owner, other):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.toml").touch()
        sweep = ("submit", "--no-worker", "--hold", "--sweep", f"n=1..{jobs}", "--", "true", "{n}")
        figures = {f"submit {jobs:,} jobs": seconds(folder, owner, *sweep)}
        figures["first status on the other host"] = seconds(folder, other, *SUMMARY)
        rounds = [
            (seconds(folder, owner, *ONE_MORE), seconds(folder, other, *SUMMARY)) for _ in range(REPEATS)
        ]
        figures["submit one more"], figures["status on the other host"] = map(min, zip(*rounds, strict=True))
        return figures


def main(jobs=1_000_000):
    local, shared = measure(jobs, "", ""), measure(jobs, "a", "b")
    print(f"{'':32}{'local':>9}{'shared':>9}{'ratio':>7}")
    for what, local_s in local.items():
        print(f"{what:32}{local_s:8.2f}s{shared[what]:8.2f}s{shared[what] / local_s:7.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
