"""No step stays suspended, or kept from starting, for the sake of one that gets nowhere."""

import os

import pytest

from support.cli import PYTHON, until
from support.memory import MIB, grow, hold

pytestmark = pytest.mark.slow

WAITS_FOR_THE_LOCK = {
    "blocks": "flock lock true",
    "polls": "until flock -n lock true; do sleep 0.2; done",
    "spins": "until [ -e released ]; do :; done",
}


@pytest.fixture(autouse=True)
def pool(jobfit):
    jobfit.configure(slots=4, mem="400M")


def all_succeed_at_once(jobfit, *ids):
    jobfit.run("wait", *ids, "--timeout", "120s")
    return all(len(jobfit.attempts(job_id)) == 1 for job_id in ids)


def lock_and_grow(jobfit, mib):
    """Submits a job that takes a lock, and grows once the gate that this returns is open."""
    gate = jobfit.gate()
    jobfit.submit("-c", f"exec 9> lock; flock 9; {gate.line}; {grow(jobfit, mib)}; touch released")
    gate.wait()
    return gate


def test_a_trial_that_stays_level_gives_up_its_share(jobfit):
    jobfit.submit("--", "sleep", 600)
    jobfit.wait_for(1, "running")
    jobfit.submit("--mem", "350M", "--", "true")
    assert all_succeed_at_once(jobfit, 2) and jobfit.job(1)["state"] == "running"


def test_a_step_grows_beside_one_that_idles_for_ever(jobfit):
    jobfit.submit("--", "sleep", 600)
    jobfit.submit("-c", grow(jobfit, 300))
    assert all_succeed_at_once(jobfit, 2) and jobfit.job(1)["state"] == "running"


@pytest.mark.parametrize("way", WAITS_FOR_THE_LOCK)
def test_a_step_goes_on_while_another_waits_for_its_lock(jobfit, way):
    gate = lock_and_grow(jobfit, 300)
    jobfit.submit("-c", WAITS_FOR_THE_LOCK[way])
    jobfit.wait_for(2, "running")
    gate.open()
    assert all_succeed_at_once(jobfit, 1, 2)


@pytest.mark.parametrize(("writer_mib", "reader_mib"), [(300, 0), (0, 300), (170, 170)])
def test_both_ends_of_a_named_pipe_finish(jobfit, writer_mib, reader_mib):
    os.mkfifo(jobfit.dir / "pipe")
    jobfit.write(
        "end.py",
        """
        import sys, time
        mode, mib, held = sys.argv[1], int(sys.argv[2]), []
        with open("pipe", mode) as pipe:
            for _ in range(50):
                pipe.write(b"x" * 100_000) if mode == "wb" else pipe.read(100_000)
                held.append(b"x" * ((mib << 20) // 50))
                time.sleep(0.05)
        """,
    )
    for mode, mib in (("wb", writer_mib), ("rb", reader_mib)):
        jobfit.submit("--kind", mode, "--", PYTHON, "-S", "end.py", mode, mib)
    assert all_succeed_at_once(jobfit, 1, 2)


def test_a_step_starts_beside_a_suspended_one_unless_it_is_of_the_same_kind(jobfit):
    creep = "import time\nheld = [b'x' * (20 << 20)]\nwhile not time.sleep(1): held.append(b'x' * (2 << 20))"
    jobfit.submit("--mem", "200M", "--", PYTHON, "-S", "-c", creep)
    jobfit.wait_for(1, "running")
    jobfit.submit("--mem", "20M", "--kind", "grower", "-c", grow(jobfit, 300))
    jobfit.wait_for(2, "running", "memory")
    tiny = ("--cpus", 0.1, "--mem", "1M")
    alike = jobfit.submit_one(*tiny, "--kind", "grower", "--", "true")
    jobfit.run("submit", "--wait", *tiny, "--", "true")
    assert jobfit.job(2)["reason"] == "memory"
    assert jobfit.job(alike)["detail"] == "a step like it is suspended for memory"


def test_when_no_order_of_finishing_exists_the_step_that_loses_least_is_stopped(jobfit):
    jobfit.submit("--mem", "20M", "--", *hold(jobfit, 280, "release"))
    until(lambda: jobfit.status("--summary")["pool"]["used"]["memory_bytes"] >= 280 * MIB)
    until(lambda: jobfit.attempts(1)[0]["live"]["idle"])
    jobfit.submit("--mem", "20M", "-c", grow(jobfit, 270))
    jobfit.run("wait", 2, "--timeout", "120s", code=137)
    assert jobfit.job(2)["reason"] == "out-of-memory"
    jobfit.write("release", "")
    assert all_succeed_at_once(jobfit, 1)


@pytest.mark.parametrize(
    "work",
    ["while :; do :; done", "while sleep 0.2; do head -c 2M /dev/zero > /dev/null; done"],
    ids=["computes", "moves data"],
)
def test_a_step_is_idle_while_it_polls_and_not_once_it_works(jobfit, work):
    def live():
        return jobfit.attempts(1)[0]["live"] or {}

    jobfit.submit("-c", f"until [ -e go ]; do sleep 0.2; done; {work}")
    jobfit.wait_for(1, "running")
    until(lambda: live().get("idle"))
    jobfit.write("go", "")
    until(lambda: live().get("idle") is False)
