"""A command that waits shows the failure that blocks its jobs, even if that is not one of them."""

import pytest

FAILS = "echo database not found >&2; exit 3"


@pytest.mark.slow
def test_a_failed_child_shows_its_cause_and_the_remedy_works(jobfit):
    jobfit.write("tool.sh", f"test -e {jobfit.dir}/database || {{ {FAILS}; }}")
    child = f"jobfit submit --child -- sh {jobfit.dir}/tool.sh"
    jobfit.write("p.toml", f'[[step]]\nrun = "{child}"\n[[gather]]\nrun = "true"\n')
    said = jobfit.run("run-local", "--protocol", "p.toml", "--out", "o", code=1).stderr
    assert "a child of job 1, failed: exit code 3\n    database not found" in said
    assert "`jobfit resume 3`" in said
    assert "database not found" in jobfit.run("status", "--batch", 1).stdout

    jobfit.write("database", "")
    jobfit.run("resume", "--wait", 3)
    jobfit.run("wait", "--batch", 1)


def test_the_cause_is_shown_beside_a_single_jobs_own_output(jobfit):
    said = jobfit.run("run-local", "-c", f"jobfit submit --child -c '{FAILS}'", code=1).stderr
    assert "exit code 3\n    database not found" in said


def test_an_earlier_job_shows_its_cause(jobfit):
    jobfit.submit("-c", FAILS)
    said = jobfit.run("submit", "--wait", "--after", 1, "--", "true", code=1).stderr
    assert "exit code 3\n    database not found" in said
