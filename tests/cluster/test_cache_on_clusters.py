"""`--cache` with a scheduler: a job that is skipped is never sent."""

import pytest

from support.clusters import on, until
from support.pilots import SMALL, configure_pilots, until_no_pilot_is_left


@pytest.mark.slow
@on("slurm", "pbs")
@pytest.mark.parametrize("in_pilots", [False, True])
def test_only_the_changed_job_reaches_the_scheduler(site, in_pilots):
    if in_pilots:
        configure_pilots(site, {**SMALL, "idle_exit": "1s"})
    for name in "ab":
        site.write(f"{name}.txt", f"{name}\n")

    def states():
        ids = site.submit("--cache", "--wait", "--cpus", "1", "--files", "*.txt", "-c", "cat {file}")
        return [site.job(job_id)["state"] for job_id in ids]

    assert states() == ["done", "done"]
    until_no_pilot_is_left(site)
    until(lambda: not site.queued())
    sent = site.submit_files()
    assert states() == ["skipped", "skipped"]
    assert site.submit_files() == sent
    assert site.jobfit("logs", "3-4").stdout == "a\nb\n"
    site.write("b.txt", "changed\n")
    assert states() == ["skipped", "done"]
