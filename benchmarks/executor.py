"""`jobfit.Executor.map` over empty calls, beside submitit's local executor. It needs the extra `clients`."""

import os
import sys
import tempfile

import submitit
from harness import medians, own_queue, report, seconds

import jobfit

CALLS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
AT_ONCE = 50


def with_jobfit() -> float:
    with own_queue() as queue:
        places = {"state_dir": queue.env["JOBFIT_STATE_DIR"], "config": queue.env["JOBFIT_CONFIG"]}
        with jobfit.Executor(**places) as pool:
            return seconds(lambda: check(list(pool.map(abs, range(CALLS)))))


def with_submitit() -> float:
    """Its local executor has no queue and starts every call at once, so it gets them in lots that fit."""

    def run() -> None:
        lots = (range(first, min(first + AT_ONCE, CALLS)) for first in range(0, CALLS, AT_ONCE))
        check([job.result() for lot in lots for job in pool.map_array(abs, lot)])

    with tempfile.TemporaryDirectory() as folder:
        pool = submitit.LocalExecutor(folder)
        pool.update_parameters(timeout_min=30)
        return seconds(run)


def check(values: list[int]) -> None:
    if values != list(range(CALLS)):
        sys.exit("a value is wrong")


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    took = medians({"jobfit": with_jobfit, "submitit": with_submitit}, 1)
    figures = ", ".join(f"{name} {each:.1f} s" for name, each in took.items())
    report(
        f"map over {CALLS:,} empty calls", f"{figures}: {took['submitit'] / took['jobfit']:.1f} times as fast"
    )
