"""What `resume` and `wait` do and say when going on is not straightforward."""

import pytest


def test_new_values_for_a_batch_reach_its_blocked_gather(jobfit):
    jobfit.write(
        "p.toml",
        """
        params.k = 1

        [[step]]
        run = "test {k} = 2"

        [[gather]]
        run = "echo {k} > seen"
        """,
    )
    jobfit.run("submit", "--wait", "--protocol", "p.toml", "--out", "out", "--sweep", "n=1..2", code=1)
    jobfit.run("resume", "--batch", 1, "--param", "k=2", "--wait")
    assert jobfit.read("out/seen") == "2\n"


@pytest.mark.slow
def test_wait_names_a_held_job_that_comes_first_and_outlasts_an_idle_worker(jobfit):
    jobfit.configure('[worker]\nidle_exit = "0s"')
    held = jobfit.submit_one("--no-worker", "--hold", "--", "true")
    later = jobfit.submit_one("--no-worker", "--after", held, "--", "true")
    assert f"jobfit release {held}" in jobfit.run("wait", later, "--timeout", "1s", code=124).stderr
    assert not list(jobfit.state.glob("hosts/*/worker.log"))

    waiter = jobfit.start("wait", later)
    jobfit.run("release", held)
    assert waiter.wait() == 0
