"""A job that waits for other jobs makes room for them."""

import os
import signal

import pytest

from support.cli import until

SMALL = "--cpus 1 --mem 100M"


@pytest.mark.slow
def test_jobs_that_fill_the_pool_can_wait_for_jobs_of_their_own(jobfit):
    jobfit.configure(slots=2, mem="1G")
    for shell in ("bash", "sh"):  # two kinds, whose trials share all of the memory
        jobfit.submit(
            "--no-worker", "--", shell, "-c", f"jobfit run-local --cpus 2 --mem 600M -- echo {shell}"
        )
    jobfit.run("wait", "1-2")
    assert [jobfit.run("logs", job_id).stdout for job_id in (1, 2)] == ["bash\n", "sh\n"]
    assert not list(jobfit.state.glob("attempts/*/*.waits"))


def test_its_siblings_do_not_take_the_room_that_it_lends(jobfit):
    jobfit.configure(slots=1, mem="300M")
    inner = f"jobfit run-local {SMALL} -- echo inner {{n}} >> order"
    jobfit.run("run-local", *SMALL.split(), "--sweep", "n=1..4", "-c", f"echo outer {{n}} >> order; {inner}")
    assert jobfit.read("order").split("\n")[:-1] == [
        f"{who} {n}" for n in "1234" for who in ("outer", "inner")
    ]


@pytest.mark.slow
def test_no_reservation_counts_on_its_end(jobfit):
    jobfit.configure(slots=1, mem="300M", reserve_after="0s")
    gate = jobfit.gate()
    jobfit.submit(*SMALL.split(), "-c", f"{gate.line}; jobfit run-local {SMALL} -- true")
    gate.wait()
    jobfit.wait_for(jobfit.submit_one("--cpus", "1", "--mem", "300M", "--", "true"), "waiting", "cpus")
    gate.open()
    jobfit.run("wait", "--all")
    assert jobfit.counts() == {"done": 3}


@pytest.mark.slow
def test_it_has_its_cpus_back_even_if_the_command_that_waited_was_killed(jobfit):
    jobfit.configure(slots=1)
    held, gate = jobfit.submit_one("--hold", *SMALL.split(), "--", "true"), jobfit.gate()
    line = f"jobfit wait {held} & echo $! > pid; {gate.line}; wait $! || true"
    outer = jobfit.submit_one(*SMALL.split(), "-c", line)
    gate.wait()

    def waits():
        return (jobfit.attempts(outer)[0]["live"] or {}).get("waits")

    until(waits)
    os.kill(int(jobfit.read("pid")), signal.SIGKILL)
    until(lambda: waits() is False)
    jobfit.run("release", held)
    until(lambda: jobfit.job(held)["detail"] == "it needs 1 of the CPUs")
    gate.open()
    jobfit.run("wait", "--all")
