"""A long queue of very short jobs, which go to keepers several at a time."""

import os
import signal

import pytest

from support.cli import until

JOBS, SLOW = 300, 100


@pytest.fixture
def stalled(jobfit):
    """Job 100 of 300 short ones turns out to be long. Returns its gate."""
    gate = jobfit.gate()
    slow = f"if [ $1 = {SLOW} ]; then {gate.line}; fi"
    jobfit.write("job", f"#!/bin/sh\necho $1 >> ran\n{slow}\n[ $(($1 % 7)) != 0 ] || echo said $1\n", 0o755)
    jobfit.write("ran", "")
    return gate


def submit(jobfit, slots):
    jobfit.configure(slots=slots)
    jobfit.submit("--cpus", "1", "--mem", "20M", "--sweep", f"n=1..{JOBS}", "--", "./job", "{n}")


def ran(jobfit):
    return [int(word) for word in jobfit.read("ran").split()]


def test_on_one_slot_they_run_in_order_and_each_has_its_own_log(jobfit, stalled):
    stalled.open()
    submit(jobfit, slots=1)
    jobfit.run("wait", "--all")
    assert ran(jobfit) == list(range(1, JOBS + 1))
    until(lambda: not [*jobfit.state.glob("attempts/*/*.err"), *jobfit.state.glob("attempts/*/*.draft")])
    logs = {int(path.name.split(".")[0]): path.read_text() for path in jobfit.state.glob("attempts/*/*.out")}
    assert logs == {n: f"said {n}\n" for n in range(7, JOBS + 1, 7)}


def test_one_that_turns_out_long_shows_its_output_while_it_runs(jobfit):
    line = f"if [ $1 = {SLOW} ]; then echo begun; {jobfit.gate().line}; fi"
    jobfit.write("job", f"#!/bin/sh\n{line}\n", 0o755)
    submit(jobfit, slots=1)
    until(lambda: jobfit.run("logs", SLOW).stdout == "begun\n")
    assert [jobfit.run("logs", job_id).stdout for job_id in (SLOW - 1, SLOW + 1)] == ["", ""]


@pytest.mark.slow
def test_one_that_turns_out_long_holds_up_no_other(jobfit, stalled):
    submit(jobfit, slots=2)
    until(lambda: jobfit.counts() == {"running": 1, "done": JOBS - 1})
    assert jobfit.job(SLOW)["state"] == "running" and jobfit.status()["pool"]["granted"]["cpus"] == 0.5
    stalled.open()
    jobfit.run("wait", "--all")
    assert sorted(ran(jobfit)) == list(range(1, JOBS + 1))
    assert {len(job["steps"][0]["attempts"]) for job in jobfit.jobs()} == {1}


@pytest.mark.parametrize(("command", "state"), [("kill", "killed"), ("hold", "held")])
def test_those_next_in_line_can_be_killed_or_held(jobfit, stalled, command, state):
    submit(jobfit, slots=1)
    stalled.wait()
    jobfit.kill_worker()
    jobfit.run(command, f"{SLOW + 1}-{JOBS}")
    stalled.open()
    jobfit.run("wait", f"1-{SLOW}")
    assert jobfit.counts() == {"done": SLOW, state: JOBS - SLOW} and max(ran(jobfit)) == SLOW


@pytest.mark.slow
def test_a_killed_keeper_loses_only_the_job_that_it_was_running(jobfit, stalled):
    submit(jobfit, slots=1)
    stalled.wait()
    records = jobfit.record(SLOW).parent.glob(f"{SLOW}.?")
    os.kill(jobfit.start_of(SLOW, max(record.suffix[1:] for record in records))["pid"], signal.SIGKILL)
    jobfit.run("wait", "--all", code=1)
    assert jobfit.counts() == {"done": JOBS - 1, "lost": 1}
    assert sorted(ran(jobfit)) == list(range(1, JOBS + 1))
