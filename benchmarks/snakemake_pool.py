"""Eight 400M rules with no resources at `--jobs 8`: jobfit in a 1,400M pool, and Snakemake's own executor."""

import contextlib
import subprocess
import sys
import time

import psutil
from harness import Queue, own_queue, report

SNAKEFILE = f"""
rule all:
    input: expand("{{n}}.out", n=list("abcdefgh"))
rule big:
    output: "{{n}}.out"
    shell: "{sys.executable} -c 'import time; x = bytes([1]) * (400 << 20); time.sleep(3)'; touch {{output}}"
"""


def jobs_bytes(queue: Queue, snakemake: int) -> tuple[int, int]:
    """Adds up what the jobs hold, with the Snakemake inside each. The one that steers them is left out.

    The first sum counts a page that processes share once. The second counts it for each of them.
    """
    proportional = resident = 0
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != snakemake and process.cwd() == str(queue.folder):
                memory = process.memory_full_info()
                proportional, resident = proportional + memory.pss, resident + memory.rss
    return proportional, resident


def measure(queue: Queue, label: str, *options: str) -> None:
    argv = [sys.executable, "-m", "snakemake", "--forceall", *options]
    began, samples = time.perf_counter(), []
    with subprocess.Popen(argv, env=queue.env, cwd=queue.folder, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            samples.append(jobs_bytes(queue, process.pid))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{label}: Snakemake failed")
    peak, summed = (max(column) >> 20 for column in zip(*samples, strict=True))
    report(
        label, f"{time.perf_counter() - began:.1f} s, peak {peak:,}M (resident sizes add up to {summed:,}M)"
    )


if __name__ == "__main__":
    with own_queue('pool.mem = "1400M"\n') as own:
        (own.folder / "Snakefile").write_text(SNAKEFILE)
        measure(own, "Snakemake's local executor, --cores 8", "--cores", "8")
        for run in ("first", "second"):
            measure(own, f"--executor jobfit, {run} run", "--executor", "jobfit", "--jobs", "8")
