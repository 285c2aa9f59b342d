"""What observing costs: the germline example, and a step that opens very many files, against --no-observe."""

import argparse
import itertools
import shutil
import subprocess
import threading
from functools import partial
from pathlib import Path

import psutil
from harness import Queue, medians, own_queue, report, seconds

GERMLINE = Path(__file__).resolve().parents[1] / "examples" / "germline"
CONFIG = 'pool.cpus = 2\nworker.idle_exit = "10m"\n'
NUMBERS = itertools.count()


def run(queue: Queue, *options: str) -> float:
    return seconds(partial(queue.run, "run-local", "--out", f"out{next(NUMBERS)}", *options))


def compare(queue: Queue, rounds: int, *options: str) -> tuple[float, float]:
    """Returns the seconds that a run takes observed and unobserved."""
    observed = partial(run, queue, *options)
    took = medians({"unobserved": partial(observed, "--no-observe"), "observed": observed}, rounds)
    return took["observed"], took["unobserved"]


def germline(rounds: int) -> None:
    if not all(map(shutil.which, ("bwa", "samtools", "bcftools"))):
        report("the germline example", "needs bwa, samtools and bcftools")
        return
    with own_queue(CONFIG) as queue:
        subprocess.run([GERMLINE / "prepare.sh", queue.folder], check=True)
        options = ("--protocol", "germline.toml", "--samples", "samples.csv", "--ref", "ref=ref.fa")
        run(queue, *options)  # It starts the worker, and teaches it what the steps need.
        observed, unobserved = compare(queue, rounds, *options)
        report("the germline example", f"{observed:.2f} s, {observed / unobserved:.2f} times as long")


def note_peaks(worker: psutil.Process, peaks: dict[int, int], ended: threading.Event) -> None:
    """Keeps the most that any of the worker's Python descendants has held, by its depth below the worker."""
    while not ended.wait(0.05):
        level = worker.children()
        for depth in (1, 2, 3):
            try:
                for process in (each for each in level if each.exe() == worker.exe()):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[depth] = max(peaks.get(depth, 0), int(status.split("VmHWM:")[1].split()[0]) << 10)
                level = [child for each in level for child in each.children()] if depth < 3 else []
            except (psutil.Error, OSError, IndexError):  # One has just ended.
                break


def many_files(count: int) -> None:
    with own_queue(CONFIG) as queue:
        (queue.folder / "data").mkdir()
        for number in range(count):
            (queue.folder / f"data/{number:06}.txt").touch()
        # Through a script, since an unobserved step pays for the whole of a folder that it names.
        (queue.folder / "read.sh").write_text("find ../../data -type f -exec cat {} +")
        (queue.folder / "p.toml").write_text('[[step]]\nrun = "sh ../../read.sh"\n')
        options = ("--protocol", "p.toml", "--cpus", "1", "--mem", "100M")
        unobserved = min(run(queue, *options, "--no-observe") for _ in range(2))
        observed = run(queue, *options)
        report(f"opening {count:,} files", f"{(observed - unobserved) / count * 1e6:.0f} µs more for each")
        queue.run("worker", "--stop")  # The peaks are to be those of a new keeper.
        queue.run("run-local", "true")
        peaks, ended = dict[int, int](), threading.Event()
        worker = psutil.Process(queue.status("--summary")["worker"]["pid"])
        watcher = threading.Thread(target=note_peaks, args=(worker, peaks, ended))
        watcher.start()
        again = partial(queue.run, "run-local", "--out", "again", *options)
        try:
            again()
        finally:
            ended.set()
            watcher.join()
        report("  the peak of its keeper", f"{peaks[2] / 1e6:.0f} MB")
        report("  the peak of its tracer", f"{peaks[3] / 1e6:.0f} MB")
        report("  a second run, with nothing to do", f"{seconds(again):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=7, help="Of the germline example.")
    arguments = parser.parse_args()
    if arguments.rounds:
        germline(arguments.rounds)
    if arguments.files:
        many_files(arguments.files)
