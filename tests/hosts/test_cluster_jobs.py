"""Jobs that one login node sent to a scheduler, seen from another after the first one's worker has left."""

import pytest

from support.clusters import open_site, until


@pytest.fixture(params=["pbs", "slurm"])
def site(request):
    with open_site(request.param) as opened:
        opened.environment["JOBFIT_HOST"] = "a"
        yield opened


def move_to_b(site):
    site.jobfit("worker", "--stop")
    site.environment["JOBFIT_HOST"] = "b"


@pytest.mark.slow
def test_a_job_on_a_node_is_waited_for_killed_and_resumed(site):
    line, let_go = site.gate()
    ends, doomed = (site.submit("--mem", "100M", "-c", f"echo {name} >> trace; {line}")[0] for name in "xy")
    site.until_state(doomed, "running")
    site.until_state(ends, "running")
    move_to_b(site)

    site.jobfit("kill", doomed)
    assert site.job(doomed)["state"] == "killed"
    let_go()
    site.jobfit("wait", ends)
    site.jobfit("resume", "--wait", doomed)
    assert [job["host"] for job in site.status()["jobs"]] == ["a", "b"]
    assert sorted((site.home / "trace").read_text().split()) == ["x", "y", "y"]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_kill_takes_a_pending_job_out_of_the_schedulers_queue(site):
    site.configure(directives=["--begin=now+1hour"])
    (job,) = site.submit("--mem", "100M", "-c", "echo ran >> trace")
    until(lambda: any(attempt["cluster_id"] for attempt in site.attempts(job)))
    assert site.queued()
    move_to_b(site)

    site.jobfit("kill", job)
    assert site.job(job)["state"] == "killed"
    until(lambda: not site.queued())
    assert not (site.home / "trace").exists()
