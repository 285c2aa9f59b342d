"""A long queue of very short jobs, which go to keepers several at a time."""

import json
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("own", ["x", "x{n}"])
def test_each_has_its_own_id_variables_result_secret_and_ending(jobfit, own):
    jobfit.configure(slots=1)
    lines = 'echo $JOBFIT_JOB_ID $OWN $1 >> ran; echo $1 > "$JOBFIT_RESULT"; [ $(($1 % 50)) != 0 ]'
    jobfit.write("job", f"#!/bin/sh\n{lines}\n", 0o755)
    numbers = range(1, 151)
    jobfit.submit("--sweep", "n=1..150", "--env", f"OWN={own}", "--", "./job", "{n}", "--password=hush-{n}")
    jobfit.run("wait", "--all", code=1)
    assert jobfit.read("ran").splitlines() == [f"{n} {own.format(n=n)} {n}" for n in numbers]
    jobs = jobfit.jobs("1-150")
    assert [job["state"] for job in jobs] == ["done" if n % 50 else "failed" for n in numbers]
    attempts = [attempt for job in jobs for attempt in job["steps"][0]["attempts"]]
    assert [attempt["exit_code"] for attempt in attempts] == [int(not n % 50) for n in numbers]
    assert all(attempt["started_at"] <= attempt["ended_at"] for attempt in attempts)
    assert "hush-77" not in json.dumps(attempts) and "./job 77 " in json.dumps(jobs[76])
    assert jobfit.run("results", 77).stdout.splitlines()[1].endswith("77")


@pytest.mark.slow
def test_another_host_takes_over_those_next_in_line_and_none_runs_twice(jobfit, stalled):
    jobfit.env["JOBFIT_HOST"] = "login1"
    submit(jobfit, slots=1)
    stalled.wait()
    jobfit.run("worker", "--stop")
    jobfit.run("wait", f"{SLOW + 1}-{JOBS}", env={"JOBFIT_HOST": "login2"})
    stalled.open()
    jobfit.run("wait", "--all")
    assert sorted(ran(jobfit)) == list(range(1, JOBS + 1))
