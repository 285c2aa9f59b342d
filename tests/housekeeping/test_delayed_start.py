import time
from datetime import datetime

import pytest

from jobfit.model.errors import InputError
from jobfit.options.start_time import parse_start_time

NOW = datetime.fromisoformat("2030-03-30T14:00:20+01:00").timestamp()  # the clocks go forward that night


@pytest.fixture
def central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("18:00", "2030-03-30T18:00:00+01:00"),
        ("14:00", "2030-03-30T14:00:00+01:00"),
        ("8:30", "2030-03-31T08:30:00+02:00"),
        ("01:30:15", "2030-03-31T01:30:15+01:00"),
        ("Tomorrow 18:00", "2030-03-31T18:00:00+02:00"),
        ("today 18:00", "2030-03-30T18:00:00+01:00"),
        ("tomorrow", "2030-03-31T00:00:00+01:00"),
        ("2030-07-01", "2030-07-01T00:00:00+02:00"),
        ("2030-07-01T08:00:00Z", "2030-07-01T08:00:00+00:00"),
        ("2030-07-01 08:00 -0500", "2030-07-01T08:00:00-05:00"),
        ("12:00+00:00", "2030-03-31T12:00:00+00:00"),
        ("+1d", "2030-03-31T15:00:20+02:00"),
        ("1h30m", "2030-03-30T15:30:20+01:00"),
        ("+01:30:00", "2030-03-30T15:30:20+01:00"),
    ],
)
def test_start_times(central_europe, text, moment):
    assert parse_start_time(text, NOW) == datetime.fromisoformat(moment).timestamp()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "not a start time"),
        ("6pm", "not a start time"),
        ("01/02/2031", "not a start time"),
        ("18", "has no unit"),
        ("+soon", "not a time"),
        ("25:00", "there is no time"),
        ("2031-02-30", "there is no time"),
        ("0000-01-01", "there is no time"),
        ("today 8:00", "has passed"),
        ("2029-12-31 08:00", "has passed"),
    ],
)
def test_start_times_that_are_refused(central_europe, text, problem):
    with pytest.raises(InputError, match=problem):
        parse_start_time(text, NOW)


@pytest.mark.slow
def test_the_worker_stays_for_a_job_that_is_due_later_and_runs_others_meanwhile(jobfit):
    jobfit.configure('[worker]\nidle_exit = "0s"')
    before = time.time()
    job = jobfit.submit_one("--at", "+3s", "--", "touch", "ran")
    tomorrow = jobfit.submit_one("--at", "+1d", "--", "true")
    jobfit.submit("--wait", "--", "true")
    jobfit.wait_for(job, "done")
    assert jobfit.attempts(job)[0]["started_at"] >= before + 3
    assert jobfit.job(tomorrow)["reason"] == "scheduled"


def test_a_start_that_was_missed_is_made_up_by_the_next_worker(jobfit):
    job = jobfit.submit_one("--no-worker", "--at", "+0.1s", "--", "true")
    jobfit.run("worker", "--exit-when-idle")
    assert jobfit.job(job)["state"] == "done"


def test_a_killed_job_keeps_no_worker_waiting(jobfit):
    jobfit.run("kill", jobfit.submit_one("--no-worker", "--at", "+1d", "--", "true"))
    jobfit.run("worker", "--exit-when-idle")
    assert jobfit.counts() == {"killed": 1}


def test_a_bad_time_queues_nothing(jobfit):
    assert "--at: 2001-01-01 has passed" in jobfit.run("submit", "--at", "2001-01-01", "true", code=2).stderr
    assert jobfit.counts() == {}
