import contextlib
import signal

import psutil
import pytest

from jobfit.formats.layout import find_layout
from jobfit.queue.worker_lock import take_worker_lock
from jobfit.system.caller import this_process
from support.cli import is_alive, until


@pytest.mark.slow
def test_a_worker_starts_by_itself_and_leaves_nothing_behind_when_idle(jobfit):
    gate = jobfit.gate()
    jobfit.submit("-c", gate.line)
    worker = jobfit.status()["worker"]
    assert worker["state"] == "running"
    gate.wait()
    family = []
    for process in jobfit.processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # the gate's short sleeps come and go
            family += [p.pid for p in (process, *process.children(recursive=True))]
    gate.open()
    until(lambda: not any(map(is_alive, family)))
    assert worker["pid"] in family and jobfit.status()["worker"]["state"] == "stopped"
    assert jobfit.counts() == {"done": 1}


@pytest.mark.slow
def test_no_wake_up_is_lost_to_a_worker_that_is_leaving(jobfit):
    jobfit.configure('[worker]\nidle_exit = "0s"')
    for number in range(0, 30, 3):
        racers = [jobfit.start("submit", "--", "touch", f"ran{number + n}") for n in range(3)]
        assert [racer.wait() for racer in racers] == [0, 0, 0]
        until(lambda number=number: len(list(jobfit.dir.glob("ran*"))) == number + 3)


def test_a_worker_that_is_starting_is_not_taken_for_the_one_before(jobfit, monkeypatch):
    jobfit.submit("-c", jobfit.gate().line)
    jobfit.kill_worker()
    monkeypatch.setenv("JOBFIT_STATE_DIR", str(jobfit.state))
    with contextlib.closing(until(lambda: take_worker_lock(find_layout(this_process())))):
        assert jobfit.worker_pid() is None


@pytest.mark.slow
def test_a_second_worker_hands_its_limits_to_the_first(jobfit):
    jobfit.start("worker", "--mem", "300M")
    pid = until(jobfit.worker_pid)
    assert f"already running (pid {pid})" in jobfit.run("worker", "--cpus", "0.5").stderr
    until(lambda: jobfit.status()["pool"]["cpus"] == 0.5)
    assert jobfit.status()["pool"]["memory_bytes"] == 300 << 20
    assert "the pool has 0.5" in jobfit.run("submit", "--cpus", "1", "--", "true", code=2).stderr


@pytest.mark.slow
def test_a_running_worker_picks_up_a_changed_pool_and_survives_a_mistake(jobfit):
    jobfit.configure(cpus=0.5)
    gate = jobfit.gate()
    jobfit.submit("--cpus", "0.5", "--mem", "10M", "--sweep", "n=1..2", "-c", gate.line)
    pid = jobfit.wait_for(2, "waiting", "cpus") and jobfit.worker_pid()
    jobfit.config.write_text("[pool")
    until(lambda: "keeping the earlier settings" in (jobfit.state / "hosts/local/worker.log").read_text())
    jobfit.configure(cpus=1)
    gate.wait(2)
    assert jobfit.worker_pid() == pid


def test_exit_when_idle_runs_the_queue_and_returns(jobfit):
    jobfit.submit("--no-worker", "--sweep", "n=1..5", "--", "true")
    jobfit.run("worker", "--exit-when-idle")
    assert jobfit.counts() == {"done": 5}


@pytest.mark.slow
def test_once_starts_what_fits_and_the_next_round_goes_on(jobfit):
    jobfit.configure(slots=1)
    gate = jobfit.gate()
    jobfit.submit("--no-worker", "--cpus", "1", "--sweep", "n=1..2", "-c", gate.line)
    for _ in range(2):
        assert jobfit.run("worker", "--once").stderr == ""  # cron mails whatever is printed
        assert jobfit.counts() == {"running": 1, "waiting": 1} and jobfit.worker_pid() is None
    gate.open()
    jobfit.wait_for(1, "done")
    jobfit.run("worker", "--once")
    jobfit.wait_for(2, "done")


@pytest.mark.slow
def test_drain_finishes_what_runs_and_starts_no_more(jobfit):
    jobfit.configure(slots=1)
    gate = jobfit.gate()
    jobfit.submit("--cpus", "1", "--sweep", "n=1..2", "-c", gate.line)
    gate.wait()
    jobfit.run("worker", "--drain")
    assert jobfit.status()["worker"]["state"] == "draining"
    gate.open()
    until(lambda: jobfit.worker_pid() is None)
    assert jobfit.counts() == {"done": 1, "waiting": 1}


def test_stop_leaves_running_steps_for_the_next_worker(jobfit):
    gate = jobfit.gate()
    jobfit.submit("-c", f"{gate.line}; exit 6")
    (shell,) = gate.wait()
    jobfit.run("worker", "--stop")
    assert jobfit.worker_pid() is None and is_alive(shell)
    gate.open()
    jobfit.run("wait", "1", code=6)


def test_a_foreground_worker_leaves_on_a_signal_and_holds_none_of_its_callers_pipes(jobfit):
    gate = jobfit.gate()
    jobfit.submit("--no-worker", "-c", gate.line)
    worker = jobfit.start("worker")
    (shell,) = gate.wait()
    worker.send_signal(signal.SIGTERM)
    worker.communicate()
    assert worker.returncode == 0 and is_alive(shell)


@pytest.mark.slow
def test_a_submit_from_inside_a_job_starts_no_worker(jobfit):
    gate = jobfit.gate()
    jobfit.submit("-c", f"{gate.line}; jobfit submit -- true")
    gate.wait()
    jobfit.run("worker", "--stop")
    gate.open()
    jobfit.wait_for(1, "done")
    assert jobfit.job(2)["reason"] == "no-worker"
