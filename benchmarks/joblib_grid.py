"""A grid whose settings need from 50M to 700M, in 1G: ten first runs with jobfit's joblib back end, and loky.

Two of the largest settings do not fit at once, so the largest n_jobs that is safe is 1.
"""

import contextlib
import statistics
import subprocess
import sys
import time

import psutil
from harness import Queue, own_queue, report

ROUNDS = 10
SEARCH = """
import sys, time, joblib, numpy, jobfit.joblib

def fit(settings):
    block = numpy.ones(settings["mb"] << 17)
    until = time.process_time() + 0.4
    while time.process_time() < until:
        block[:1000].sum()
    return settings["mb"] + settings["seed"]

grid = [{"mb": mb, "seed": seed} for mb in (50, 100, 150, 250, 400, 700) for seed in range(3)]
with joblib.parallel_config(backend=sys.argv[1], n_jobs=int(sys.argv[2])):
    scores = joblib.Parallel()(map(joblib.delayed(fit), grid))
assert scores == [settings["mb"] + settings["seed"] for settings in grid]
"""


def held_bytes(queue: Queue) -> int:
    """Adds up the anonymous memory of the script and its workers. Pages that they share count for each."""
    total = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == str(queue.folder):
                memory = process.memory_info()
                total += memory.rss - memory.shared
    return total


def search(backend: str, n_jobs: int) -> tuple[bool, float, int]:
    """Runs the grid with no history. Returns whether it finished, its seconds, and its peak in MiB."""
    with own_queue('pool.mem = "1G"\n') as queue:
        argv, began, peak = [sys.executable, "-c", SEARCH, backend, str(n_jobs)], time.perf_counter(), 0
        with subprocess.Popen(argv, env=queue.env, cwd=queue.folder) as process:
            while process.poll() is None:
                peak = max(peak, held_bytes(queue))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
        return not process.returncode, time.perf_counter() - began, peak >> 20


if __name__ == "__main__":
    for label, n_jobs in (("n_jobs=1, the largest that is safe", 1), ("loky, n_jobs=-1", -1)):
        _, seconds, peak = search("loky", n_jobs)
        report(label, f"{seconds:.1f} s, peak {peak:,}M")
    rounds = int(sys.argv[1]) if sys.argv[1:] else ROUNDS
    finished, times, peaks = zip(*(search("jobfit", -1) for _ in range(rounds)), strict=True)
    report(
        f"jobfit in a pool of 1G: {sum(finished)} of {rounds} first runs finished",
        f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f}), peak {max(peaks):,}M",
    )
