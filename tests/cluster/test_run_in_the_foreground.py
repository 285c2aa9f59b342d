"""`run --cluster` sends the steps there and stays, while `run-local` keeps them here."""

import pytest

from support.clusters import on, until


@on("pbs")
@pytest.mark.slow
def test_run_sends_the_step_and_passes_on_its_output_and_code(site):
    ran = site.jobfit("run", "--cluster", "pbs", "-c", "echo far; exit 7", code=7)
    assert ran.stdout == "far\n"
    assert [attempt["cluster"] for attempt in site.attempts(1)] == ["pbs"]


@on("pbs")
@pytest.mark.slow
def test_interrupting_run_ends_the_step_on_the_cluster(site):
    run = site.popen("jobfit", "run", "--cluster", "pbs", "-c", "touch began; " + site.gate()[0])
    until((site.home / "began").exists)
    run.terminate()
    assert run.wait() == 130 and site.job(1)["state"] == "killed"


@on("pbs")
def test_run_local_says_that_it_leaves_the_cluster_out(site):
    assert "not on the cluster pbs" in site.jobfit("run-local", "--cluster", "pbs", "--", "true").stderr
    assert site.job(1)["state"] == "done" and not site.submit_files()
