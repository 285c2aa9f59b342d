"""Commands that stay until their jobs have ended."""

from support.cli import is_alive


def test_resume_does_not_call_a_blocked_batch_a_success(jobfit):
    jobfit.run("submit", "--wait", "--", "false", code=1)
    jobfit.submit("--after", 1, "--", "true")
    assert "job 1 did not succeed" in jobfit.run("resume", "--batch", 2, "--wait", code=1).stderr


def test_resume_waits_for_a_batch_that_still_runs(jobfit):
    gate = jobfit.gate()
    jobfit.submit("-c", f"{gate.line}; exit 5")
    gate.wait()
    resume = jobfit.start("resume", "--batch", 1, "--wait")
    assert "resumed 0 jobs" in resume.stderr.readline()
    gate.open()
    assert resume.wait() == 5


def test_run_local_ends_its_job_when_the_reader_leaves(jobfit):
    run = jobfit.start("run-local", "-c", "while true; do echo $$; sleep 0.05; done")
    pid = int(run.stdout.readline())
    run.stdout.close()
    assert run.wait() == 141
    assert not is_alive(pid)
    assert jobfit.job(1)["state"] == "killed"
