"""When use threatens the pool, growing steps are suspended rather than stopped."""

import json
import time

import psutil
import pytest

from support import memory
from support.cli import until
from support.memory import MIB, hold


@pytest.fixture
def grow(jobfit):
    jobfit.configure(slots=4, mem="400M")
    return lambda mib: ("-c", memory.grow(jobfit, mib))


@pytest.fixture
def suspended(jobfit, grow):
    """Job 1 holds half of the pool until `release` exists, and job 2 grows into the other half."""
    jobfit.submit("--mem", "250M", "--", *hold(jobfit, 200, "release"))
    until(lambda: jobfit.status("--summary")["pool"]["used"]["memory_bytes"] >= 200 * MIB)
    jobfit.submit("--mem", "30M", "--time", "10s", *grow(330))
    jobfit.wait_for(2, "running", "memory")
    return psutil.Process(int(jobfit.read("pid2")))


@pytest.mark.slow
def test_a_growing_step_waits_for_room_and_then_finishes_in_one_attempt(jobfit, suspended):
    assert suspended.status() == psutil.STATUS_STOPPED and "suspended" in jobfit.run("status").stdout
    assert "suspended" in jobfit.wait_for(jobfit.submit_one("--", "true"), "waiting", "memory")["detail"]
    (attempt,) = jobfit.attempts(2)
    until(lambda: time.time() > attempt["started_at"] + 10.5, what="its time limit to pass")
    jobfit.write("release", "")
    jobfit.run("wait", "--all")
    (attempt,) = jobfit.attempts(2)
    assert attempt["used"]["memory_bytes"] > 330 * MIB and attempt["duration_s"] < 10


@pytest.mark.slow
@pytest.mark.parametrize("leave", ["kill", "stop"])
def test_no_step_stays_suspended_when_the_worker_is_gone(jobfit, suspended, leave):
    jobfit.kill_worker() if leave == "kill" else jobfit.run("worker", "--stop")
    jobfit.wait_for(2, "done")


@pytest.mark.slow
def test_a_suspended_step_can_be_killed(jobfit, suspended):
    jobfit.run("kill", 2)
    assert not suspended.is_running() and jobfit.job(2)["state"] == "killed"


@pytest.mark.slow
def test_steps_that_grow_together_take_turns(jobfit, grow):
    jobfit.run("run-local", "--mem", "20M", "--sweep", "n=1..3", *grow(190))
    assert [len(job["steps"][0]["attempts"]) for job in jobfit.jobs()] == [1, 1, 1]


@pytest.mark.slow
def test_a_step_is_stopped_when_no_order_of_finishing_exists_and_resumes_with_more(jobfit, grow):
    jobfit.run("run-local", "--mem", "190M", "--sweep", "n=1..2", *grow(380), code=1)
    (failed,) = jobfit.jobs("--state", "failed")
    assert failed["reason"] == "out-of-memory" and jobfit.counts() == {"done": 1, "failed": 1}
    jobfit.run("resume", failed["id"], "--wait")
    assert jobfit.attempts(failed["id"])[1]["grant"]["memory_bytes"] > 190 * MIB


@pytest.mark.parametrize(("use_slack", "at_once"), [(True, 3), (False, 1)])
def test_a_well_known_kind_is_admitted_by_its_mean_use_unless_that_is_turned_off(jobfit, use_slack, at_once):
    jobfit.configure(slots=4, mem="400M", use_slack=use_slack)
    used = {"cpus": 1, "memory_bytes": 300 * MIB}
    runs = [
        {"ended_at": n, "duration_s": 60, "grant": {}, "used": used, "mean_bytes": 100 * MIB}
        for n in range(9)
    ]
    history = {"format": "jobfit-usage", "version": 1, "kinds": {"known": runs}}
    jobfit.run("usage", "--import", jobfit.write("history.json", json.dumps(history)))
    jobfit.submit("--kind", "known", "--rerun", "--sweep", "n=1..4", "-c", jobfit.gate().line)
    jobfit.wait_for(4, "waiting", "memory")
    assert jobfit.counts()["running"] == at_once
