"""What observing costs: the germline example, and a step that opens very many files, against --no-observe."""

import argparse
import contextlib
import itertools
import math
import os
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from harness import Queue, own_queue, report, seconds

GERMLINE = Path(__file__).resolve().parents[1] / "examples" / "germline"
CONFIG = 'pool.cpus = 2\nworker.idle_exit = "10m"\n'
NUMBERS = itertools.count()


def run(queue: Queue, *options: str) -> float:
    return seconds(partial(queue.run, "run", "--out", f"out{next(NUMBERS)}", *options))


def compare(queue: Queue, rounds: int, *options: str) -> tuple[float, float, float]:
    """Returns an observed run's seconds, its ratio to an unobserved one, and that ratio's standard error.

    The machine's speed drifts, so each run is compared with its neighbour, and they take turns to go first.
    """
    observed, ratios = [], []
    for number in range(rounds):
        ways = [(), ("--no-observe",)][:: 1 if number % 2 else -1]
        took = {bool(way): run(queue, *options, *way) for way in ways}
        observed.append(took[False])
        ratios.append(math.log(took[False] / took[True]))
    ratio = math.exp(statistics.mean(ratios))
    return statistics.median(observed), ratio, ratio * statistics.stdev(ratios) / math.sqrt(rounds)


def germline(rounds: int) -> None:
    if not all(map(shutil.which, ("bwa", "samtools", "bcftools"))):
        report("the germline example", "needs bwa, samtools and bcftools")
        return
    with own_queue(CONFIG) as queue:
        subprocess.run([GERMLINE / "prepare.sh", queue.folder], check=True)
        options = ("--protocol", "germline.toml", "--samples", "samples.csv", "--ref", "ref=ref.fa")
        run(queue, *options)  # It starts the worker, and teaches it what the steps need.
        observed, ratio, error = compare(queue, rounds, *options)
        report("the germline example", f"{observed:.2f} s, {ratio:.2f} ± {error:.2f} times as long")


def note_peaks(pid: int, peaks: dict[int, int], depth: int = 1) -> None:
    """Keeps the most that any of the worker's Python descendants has held, by its depth below the worker."""
    with contextlib.suppress(OSError, IndexError):  # One has just ended.
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            if os.path.samefile(f"/proc/{child}/exe", sys.executable):
                status = Path(f"/proc/{child}/status").read_text()
                peaks[depth] = max(peaks.get(depth, 0), int(status.split("VmHWM:")[1].split()[0]) << 10)
                note_peaks(int(child), peaks, depth + 1)


def many_files(count: int) -> None:
    with own_queue(CONFIG) as queue, ThreadPoolExecutor() as threads:
        (queue.folder / "data").mkdir()
        for number in range(count):
            os.close(os.open(f"{queue.folder}/data/{number:06}.txt", os.O_CREAT, 0o666))
        # Through a script, since an unobserved step pays for the whole of a folder that it names.
        (queue.folder / "read.sh").write_text("find ../../data -type f -exec cat {} +")
        (queue.folder / "p.toml").write_text('[[step]]\nrun = "sh ../../read.sh"\n')
        options = ("--protocol", "p.toml", "--cpus", "1", "--mem", "100M")
        observed, ratio, _ = compare(queue, 3, *options)
        more_s = observed - observed / ratio
        report(f"opening {count:,} files", f"{more_s / count * 1e6:.0f} µs more for each")
        # Watching memory takes a share of the CPUs, so it has a run of its own.
        worker, peaks = queue.status("--summary")["worker"]["pid"], dict[int, int]()
        observe = partial(seconds, partial(queue.run, "run", "--out", "observed", *options))
        first = threads.submit(observe)
        while not first.done():
            wait([first], timeout=0.05)
            note_peaks(worker, peaks)
        first.result()
        report("  the peak of its keeper", f"{peaks[2] / 1e6:.0f} MB")
        report("  the peak of its tracer", f"{peaks[3] / 1e6:.0f} MB")
        report("  a second run, with nothing to do", f"{observe():.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=16, help="Of the germline example.")
    arguments = parser.parse_args()
    if arguments.rounds:
        germline(arguments.rounds)
    if arguments.files:
        many_files(arguments.files)
