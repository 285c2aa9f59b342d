"""What the benchmarks share: a queue of their own, and medians of runs that take turns."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

PROGRAM = str(Path(sys.executable).with_name("jobfit"))


class Queue:
    def __init__(self, folder: Path, config: str, program: str = PROGRAM) -> None:
        self.folder, self.program = folder, program
        (folder / "config.toml").write_text(config)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed jobfit is compiled once
        self.env = {
            **os.environ,
            "JOBFIT_STATE_DIR": str(folder / "state"),
            "JOBFIT_CONFIG": str(folder / "config.toml"),
        }

    def run(self, *arguments: object) -> str:
        argv = [self.program, *map(str, arguments)]
        result = subprocess.run(argv, env=self.env, cwd=self.folder, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{' '.join(argv)} failed:\n{result.stderr}")
        return result.stdout

    def status(self, *arguments: object) -> Any:
        return json.loads(self.run("status", "--json", *arguments))


@contextlib.contextmanager
def own_queue(config: str = "pool.cpus = 2\n", program: str = PROGRAM) -> Iterator[Queue]:
    with tempfile.TemporaryDirectory(prefix="jobfit-benchmark-") as folder:
        queue = Queue(Path(folder), config, program)
        try:
            yield queue
        finally:
            if queue.status("--summary")["counts"].get("running"):
                queue.run("kill", "--all")
            queue.run("worker", "--stop")


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def medians(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """They take turns, so that a change in the machine's mood falls on all alike."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


def report(measure: str, figure: str) -> None:
    print(f"{measure:<62} {figure}", flush=True)
