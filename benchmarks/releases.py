"""No-op throughput and the cost of `submit`, beside an earlier release that is installed from git."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import medians, own_queue, report, seconds
from throughput import TRUE, run_local

ROOT = Path(__file__).resolve().parents[1]


def install(source: str, folder: str) -> str:
    """Both are installed in the same way, since an editable installation starts more slowly."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([f"{folder}/bin/pip", "install", "--quiet", source], check=True)
    return f"{folder}/bin/jobfit"


def rate(program: str, jobs: int, *options: str) -> float:
    with own_queue(program=program) as queue:
        return run_local(queue, jobs, *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", nargs="?", default="6c073f6")
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        sources = {"old": f"git+file://{ROOT}@{options.release}", "new": str(ROOT)}
        programs = {name: install(source, f"{folder}/{name}") for name, source in sources.items()}
        for label, declared in (("--cpus 1", ("--cpus", "1")), ("nothing declared", ())):
            runs = {name: partial(rate, path, options.jobs, *declared) for name, path in programs.items()}
            rates = medians(runs, options.rounds)
            report(f"no-op jobs, {label}", f"{rates['new'] / rates['old']:.3f} times the release's rate")
        queues = {name: stack.enter_context(own_queue(program=path)) for name, path in programs.items()}
        submit = ("submit", "--no-worker", "--", TRUE)
        costs = medians({n: partial(seconds, partial(q.run, *submit)) for n, q in queues.items()}, 101)
        report("one submit", f"{costs['new'] / costs['old']:.3f} times the release's time")


if __name__ == "__main__":
    main()
