"""When a job may start: dependencies, priorities, holds, keys, skips and retries."""

import pytest

from support.cli import until


def states(jobfit, *args):
    return [job["state"] for job in jobfit.jobs(*args)]


@pytest.mark.slow
def test_after_waits_for_success_and_after_any_for_any_end(jobfit):
    gate = jobfit.gate()
    jobfit.submit("-c", f"{gate.line}; test -e fixed")
    jobfit.submit("--after", "1", "--", "true")
    jobfit.submit("--after", "2", "--", "true")
    jobfit.submit("--after-any", "1,3", "--", "true")
    assert {job["reason"] for job in jobfit.jobs("2-4")} == {"dependency"}
    gate.open()
    jobfit.run("wait", "1-4", code=1)
    assert states(jobfit) == ["failed", "blocked", "blocked", "done"]

    jobfit.write("fixed", "")
    jobfit.run("resume", "1", "--wait")
    assert states(jobfit) == ["done"] * 4


def test_a_job_after_one_that_has_failed_is_blocked_at_once(jobfit):
    jobfit.run("run-local", "--", "false", code=1)
    jobfit.run("submit", "--wait", "--after", "1-999", "--", "true", code=1)
    assert jobfit.job(2)["detail"] == "job 1 did not succeed"


@pytest.mark.slow
def test_a_barrier_succeeds_with_no_process(jobfit):
    jobfit.submit("--hold", "--sweep", "n=1..3", "--", "true")
    barrier = jobfit.submit_one("--barrier", "--after", "1-3")
    assert jobfit.job(barrier)["reason"] == "dependency"
    jobfit.run("release", "--batch", "1")
    jobfit.run("wait", barrier)
    assert jobfit.job(barrier)["steps"] == [] and not jobfit.record(barrier).exists()


@pytest.mark.slow
def test_ten_thousand_waiting_jobs_hold_no_process_or_descriptor(jobfit):
    jobfit.configure(slots=1)
    gate = jobfit.gate()
    jobfit.submit("--cpus", "1", "-c", gate.line)
    gate.wait()
    ids = jobfit.submit("--cpus", "1", "--sweep", "n=1..10000", "--", "true")
    last = jobfit.submit_one("--after", ",".join(map(str, ids)), "--", "touch", "last")
    jobfit.wait_for(ids[-1], "waiting", "cpus")
    (worker,) = (process for process in jobfit.processes() if process.pid == jobfit.worker_pid())
    assert len(worker.children(recursive=True)) < 10 and worker.num_fds() < 30
    jobfit.configure(slots=4)
    gate.open()
    jobfit.run("wait", last)
    assert jobfit.counts() == {"done": 10_002}
    assert jobfit.attempts(last)[0]["started_at"] >= max(job["ended_at"] for job in jobfit.jobs("9990-10001"))


@pytest.mark.slow
def test_higher_priority_goes_first_and_can_be_changed(jobfit):
    jobfit.configure(slots=1)
    for name, priority in (("a", 0), ("b", 5), ("c", 0), ("d", 9)):
        jobfit.submit("--no-worker", "--cpus", "1", "--priority", priority, "-c", f"printf {name} >> order")
    jobfit.run("priority", "3", "7")
    jobfit.run("priority", "4", "-1")
    assert {job["reason"] for job in jobfit.jobs()} == {"no-worker"}
    jobfit.run("wait", "--all")
    assert jobfit.read("order") == "cbad"


@pytest.mark.slow
def test_a_held_job_waits_for_release_and_wait_says_so(jobfit):
    jobfit.submit("--no-worker", "--", "touch", "ran")
    jobfit.run("hold", "1")
    assert "jobfit release 1" in jobfit.run("wait", "1", "--timeout", "0.3s", code=124).stderr
    assert states(jobfit) == ["held"] and not (jobfit.dir / "ran").exists()
    jobfit.run("release", "1")
    until((jobfit.dir / "ran").exists)


def test_holding_a_running_job_stops_it_before_its_next_step(jobfit):
    gate = jobfit.gate()
    jobfit.write("p.toml", f'[[step]]\nname = "a"\nrun = "{gate.line}"\n[[step]]\nname = "b"\nrun = "true"\n')
    jobfit.submit("--protocol", "p.toml")
    gate.wait()
    jobfit.run("hold", "1")
    gate.open()
    assert [step["state"] for step in jobfit.wait_for(1, "held")["steps"]] == ["done", "held"]


@pytest.mark.slow
def test_a_held_job_is_still_held_after_being_blocked_and_freed(jobfit):
    jobfit.run("run-local", "-c", "test -e fixed", code=1)
    jobfit.submit("--hold", "--after", "1", "--", "true")
    jobfit.write("fixed", "")
    jobfit.run("resume", "1")
    jobfit.run("wait", "1")
    assert states(jobfit) == ["done", "held"]


def test_max_running_limits_its_own_batch_only(jobfit):
    jobfit.configure(slots=8)
    gate = jobfit.gate()
    jobfit.submit("-j", "2", "--cpus", "1", "--mem", "10M", "--sweep", "n=1..5", "-c", gate.line)
    gate.wait(2)
    jobfit.wait_for(5, "waiting", "max-running")
    jobfit.run("run-local", "--", "true")
    assert len(gate.arrivals()) == 2
    gate.open()
    jobfit.run("wait", "--batch", "1")


def test_unique_adds_nothing_while_the_key_is_unfinished(jobfit):
    racers = [jobfit.start("submit", "--hold", "--unique", "nightly", "--", "true") for _ in range(4)]
    assert {racer.communicate()[0] for racer in racers} == {"1\n"}
    jobfit.run("release", "1")
    jobfit.run("wait", "1")
    assert jobfit.submit("--unique", "nightly", "--", "true") == [2]


@pytest.mark.slow
def test_retries_follow_any_failure_and_count_attempts(jobfit):
    jobfit.run("run-local", "--retries", "5", "-c", 'test "$JOBFIT_ATTEMPT" = 3')
    assert [attempt["exit_code"] for attempt in jobfit.attempts(1)] == [1, 1, 0]
    jobfit.run("run-local", "--retries", "1", "-c", "exit 9", code=9)
    assert len(jobfit.attempts(2)) == 2


@pytest.mark.parametrize("option", [("--skip-if-exists", "result"), ("--skip-if", "test -e result")])
def test_skipping_is_decided_just_before_the_first_attempt(jobfit, option):
    jobfit.submit("--no-worker", "--", "touch", "result")
    jobfit.submit("--no-worker", "--after", "1", *option, "--", "false")
    jobfit.submit("--wait", "--after", "2", "--", "true")
    assert states(jobfit) == ["done", "skipped", "done"]


@pytest.mark.slow
def test_a_file_left_by_a_failed_job_is_no_reason_to_skip(jobfit):
    job = ("--skip-if-exists", "result", "-c", "echo x >> result; test -e fixed")
    jobfit.run("run-local", *job, code=1)
    jobfit.run("resume", "1", "--wait", code=1)
    jobfit.write("fixed", "")
    jobfit.run("run-local", *job)
    jobfit.run("run-local", *job)
    assert states(jobfit) == ["failed", "done", "skipped"] and jobfit.read("result") == "x\n" * 3


@pytest.mark.slow
def test_waiting_on_one_job_gives_its_own_exit_code(jobfit):
    jobfit.run("submit", "--wait", "-c", "exit 42", code=42)
    jobfit.run("submit", "--wait", "-c", "kill -SEGV $$", code=139)
    assert (jobfit.job(2)["reason"], jobfit.attempts(2)[0]["signal"]) == ("signal", 11)
    jobfit.run("wait", "1", code=42)
    jobfit.run("wait", "1-2", code=1)


def test_wait_all_says_what_it_left_out(jobfit):
    jobfit.run("run-local", "--", "false", code=1)
    jobfit.run("wait", "--all", code=1)
    assert "left out 1 older" in jobfit.run("wait", "--all", "--since", "0s").stderr
