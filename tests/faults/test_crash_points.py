"""Kills a keeper, the worker or `submit` at each system call by which it changes anything.

strace does the killing, so the product needs no hooks. JOBFIT_TEST_KILLS (see `make test-crashes`) takes
every point; otherwise the many writes of pages inside one commit are thinned out.
"""

import contextlib
import subprocess

import psutil
import pytest

from support.cli import is_alive, until
from support.crashes import Audit, killing_at, occurrences
from support.tools import missing, require

CALLS = {
    "keeper": ["openat", "write", "/^link(at)?$", "/^unlink(at)?$", "/^(clone3?|vfork)$", "wait4"],
    "worker": ["flock", "pwrite64", "fsync", "write"],
    "submit": ["flock", "pwrite64", "/^f(data)?sync$", "write"],
}
pytestmark = pytest.mark.timeout(1800)


@contextlib.contextmanager
def traced(pid, command):
    with subprocess.Popen([*command, "-p", str(pid)], stderr=subprocess.PIPE, text=True) as tracer:
        try:
            if "attached" not in tracer.stderr.readline():
                missing("the right to trace another process")
            yield
        finally:
            tracer.terminate()


@pytest.fixture
def audit(jobfit):
    require("strace")
    jobfit.configure('[worker]\nidle_exit = "10m"', slots=1)
    return Audit(jobfit)


def idle_process(jobfit, role):
    """The worker, or the one keeper that its next job will go to."""
    if not jobfit.worker_pid():
        jobfit.start("worker", stderr=subprocess.DEVNULL)
    worker = psutil.Process(until(jobfit.worker_pid))
    keepers = until(
        lambda: [k.pid for nursery in worker.children() for k in nursery.children() if is_alive(k.pid)]
    )
    assert len(keepers) == 1
    return worker.pid if role == "worker" else keepers[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "call", "observes"),
    [
        (role, call, observes)
        for role, observes in (("keeper", False), ("keeper", True), ("worker", False))
        for call in CALLS[role]
        if observes or "unlink" not in call  # Only a step with a workspace has files to remove.
    ],
)
def test_killed_at_each_point_of_starting_and_finishing_a_job(jobfit, audit, role, call, observes):
    audit.observes, kills = observes, 0
    for nth in occurrences(call):
        pid = idle_process(jobfit, role)
        audit.killed_keepers |= {pid} if role == "keeper" else set()
        with traced(pid, killing_at(call, nth, jobfit.base / "trace")):
            audit.submit(1, "--wait", code=None)
        # Past the job's last such call nothing is killed. An idle worker's turns go on for ever.
        if "killed by SIGKILL" not in (jobfit.base / "trace").read_text() or nth > 100:
            break
        until(lambda pid=pid: not is_alive(pid))
        kills += 1
    assert kills
    counts = audit.check(slots=1, batch_size=1)
    print(f"{kills} kills: {counts}")


@pytest.mark.slow
@pytest.mark.parametrize("first_ever", [False, True])
@pytest.mark.parametrize("call", CALLS["submit"])
def test_submit_killed_at_each_point_queues_all_or_none(jobfit, audit, call, first_ever):
    kills = 0
    for nth in occurrences(call):
        if first_ever:
            jobfit.env["JOBFIT_STATE_DIR"] = str(jobfit.base / f"state{nth}")
        elif nth == 1:
            audit.submit(3, "--no-worker")
        prefix = killing_at(call, nth, jobfit.base / "trace")
        result = jobfit.run("submit", "--no-worker", *audit.arguments(3), prefix=prefix, code=None)
        if first_ever:
            assert jobfit.counts() in ({"waiting": 3}, *([] if result.stdout else [{}]))
        audit.acknowledged.update(map(int, result.stdout.split()))
        if result.returncode == 0:
            break
        kills += 1
    assert kills
    if not first_ever:
        print(f"{kills} kills: {audit.check(slots=1, batch_size=3)}")
