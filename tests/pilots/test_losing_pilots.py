import contextlib
import signal

import psutil
import pytest

from support.clusters import REAL, on, until
from support.pilots import SMALL, configure_pilots, pilot_processes, pilots, until_no_pilot_is_left

# The lock is held for as long as any process of a copy lives, so a second copy at the same time would show.
ALONE = "exec 9> lock-{n}; flock -n 9 || echo {n} >> twice; echo {n} >> began; WAIT; echo {n} >> finished"


def lines(site, name):
    return sorted((site.home / name).read_text().split()) if (site.home / name).exists() else []


def start_steps(site, count, *options, prefix=""):
    wait, release = site.gate()
    site.submit(
        "--cpus", "1", *options, "--sweep", f"n=1..{count}", "-c", prefix + ALONE.replace("WAIT", wait)
    )
    until(lambda: len(lines(site, "began")) == min(count, 4))
    return release


@pytest.mark.slow
@on(*REAL, "pbs", "lsf")
def test_steps_of_a_cancelled_pilot_run_again_and_never_twice_at_once(site):
    configure_pilots(site)
    release = start_steps(site, 2, "--rerun")
    site.cancel_behind_jobfits_back()
    until(lambda: len(lines(site, "began")) == 4)
    release()
    site.jobfit("wait", "--all")
    assert (lines(site, "finished"), lines(site, "twice")) == (["1", "2"], [])
    first, second = site.attempts(1)
    assert "cut off by the end of its pilot" in first["detail"]
    assert first["cluster_id"] != second["cluster_id"]
    until_no_pilot_is_left(site)


@pytest.mark.slow
@on("slurm", "pbs")
def test_a_step_that_ignores_term_is_gone_before_it_runs_again(site):
    configure_pilots(site)
    release = start_steps(site, 1, "--rerun", prefix="trap '' TERM; ")
    site.cancel_behind_jobfits_back()
    until(lambda: len(lines(site, "began")) == 2)
    release()
    site.jobfit("wait", "--all")
    assert (lines(site, "finished"), lines(site, "twice")) == (["1"], [])


@pytest.mark.slow
def test_a_plain_command_that_is_cut_off_is_lost_and_can_be_resumed(site):
    configure_pilots(site)
    release = start_steps(site, 1)
    site.cancel_behind_jobfits_back()
    assert "cut off" in site.until_state(1, "lost")["detail"]
    assert lines(site, "began") == ["1"]
    release()
    site.jobfit("resume", "--wait", 1)


@pytest.mark.slow
@pytest.mark.parametrize("victims", ["pilot", "keeper", "pilot and keeper", "step and pilot"])
@on("slurm", "pbs")
def test_no_copy_survives_the_sudden_death_of(site, victims):
    configure_pilots(site)
    release = start_steps(site, 1, "--rerun")
    (pilot,) = pilot_processes(site)
    step = next(child for child in pilot.children(recursive=True) if child.name() == "bash")
    keeper = step.parent()
    pilot.send_signal(signal.SIGSTOP if "pilot" in victims else signal.SIGCONT)
    for name in victims.split(" and "):
        with contextlib.suppress(psutil.NoSuchProcess):
            {"pilot": pilot, "keeper": keeper, "step": step}[name].kill()
    until(lambda: len(lines(site, "began")) == 2)
    release()
    site.jobfit("wait", "--all")
    assert (lines(site, "finished"), lines(site, "twice")) == (["1"], [])


@pytest.mark.slow
@pytest.mark.parametrize("node_dies", [False, True])
def test_a_step_on_another_machine_is_stopped_through_shared_storage(site, node_dies):
    configure_pilots(site, record_wait="3s" if node_dies else "10m")
    release = start_steps(site, 1, "--rerun")
    with open(site.state / "attempts" / "0" / "1.1", "r+b") as record:
        text = record.read()
        record.seek(text.index(b'"boot":"') + len(b'"boot":"'))
        record.write(b"other")
    (pilot,) = pilot_processes(site)
    doomed = [pilot, *pilot.children(recursive=True) * node_dies]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    until(lambda: len(lines(site, "began")) == 2)
    release()
    site.jobfit("wait", "--all")
    assert (lines(site, "finished"), lines(site, "twice")) == (["1"], [])


@pytest.mark.slow
@on(*REAL, "pbs")
def test_pilots_work_on_while_the_worker_is_dead(site):
    configure_pilots(site)
    release = start_steps(site, 8)
    site.kill_worker()
    release()
    until(lambda: len(lines(site, "finished")) == 8)
    until(lambda: site.status()["pilots"] == [])
    site.jobfit("wait", "--all")
    assert lines(site, "began") == lines(site, "finished") == list("12345678")
    site.jobfit("worker", "--exit-when-idle")
    assert len(site.submit_files()) == 1
    until_no_pilot_is_left(site)


@pytest.mark.slow
@on("slurm", "pbs")
def test_losing_the_worker_and_the_pilots_together_loses_no_step(site):
    configure_pilots(site)
    release = start_steps(site, 6, "--rerun")
    site.kill_worker()
    site.cancel_behind_jobfits_back()
    until(lambda: not site.queued())
    release()
    site.jobfit("wait", "--all")
    assert (lines(site, "finished"), lines(site, "twice")) == (list("123456"), [])


@pytest.mark.slow
def test_a_worker_that_keeps_being_killed_runs_each_step_once(site):
    configure_pilots(site, {**SMALL, "idle_exit": "5s"})
    wait, release = site.gate()
    line = f"echo {{n}} >> ran; sleep 0.05; [ {{n}} != 300 ] || {wait}"  # so that a worker is always needed
    site.submit("--cpus", "1", "--sweep", "n=1..300", "-c", line)
    for reached in (0, 40, 120, 200):
        until(lambda reached=reached: len(lines(site, "ran")) >= reached)
        site.kill_worker()
        until(lambda: site.jobfit("wait", "--all", "--timeout", "0.1s", code=124) and site.worker_pid())
    release()
    site.jobfit("wait", "--all")
    assert sorted(map(int, lines(site, "ran"))) == list(range(1, 301))


@pytest.mark.slow
@on(*REAL, "pbs")
def test_repeated_failures_pause_a_partition_and_the_next_one_serves(site):
    broken = {**SMALL, "name": "broken", "max_failures": 2, "setup": ["echo no such module >&2; false"]}
    configure_pilots(site, broken)
    site.submit("--", "true")
    (row,) = until(lambda: [row for row in site.status()["pilots"] if row["paused_until"]])
    assert "no such module" in row["cause"]
    until(lambda: "broken is paused" in site.job(1)["detail"])
    assert "no such module" in site.jobfit("status").stdout
    assert "no such module" in site.jobfit("pilots").stdout
    configure_pilots(site, broken, {**SMALL, "name": "sound"})
    site.jobfit("wait", 1)
    assert [partition["launched"] for partition in pilots(site)["partitions"]] == [2, 1]


@pytest.mark.slow
def test_a_paused_partition_is_tried_again(site):
    configure_pilots(site, {**SMALL, "max_failures": 1, "setup": [f"test -e {site.home}/mended"]})
    site.submit("--", "true")
    until(lambda: any(row["paused_until"] for row in site.status()["pilots"]))
    (site.home / "mended").touch()
    site.jobfit("pilots", "--unpause")
    site.jobfit("wait", 1)
    assert pilots(site)["partitions"][0]["failures"] == 0


@pytest.mark.slow
def test_an_outage_of_the_scheduler_is_no_failure_and_ends_no_step(site):
    configure_pilots(site, record_wait="0s")
    release = start_steps(site, 1)
    (site.queue / "down").touch()
    until(lambda: any(row["cause"] for row in site.status()["pilots"]))
    site.jobfit("pilots", code=3)
    release()
    site.jobfit("wait", 1)
    (site.queue / "down").unlink()
    site.jobfit("worker", "--exit-when-idle")
    until_no_pilot_is_left(site)
    assert pilots(site)["partitions"][0]["failures"] == 0


@pytest.mark.slow
@on("slurm", "pbs")
def test_a_submission_whose_reply_is_lost_is_not_made_twice(site):
    configure_pilots(site)
    site.wrap({"slurm": "sbatch", "pbs": "qsub"}[site.scheduler], '"$real" "$@" > /dev/null')
    site.submit("--wait", "--", "sleep", "2")
    assert len(site.submit_files()) == 1
    until_no_pilot_is_left(site)


@pytest.mark.slow
@on("pbs")
def test_a_step_that_is_cut_off_does_not_add_to_an_earlier_steps_file_twice(site):
    configure_pilots(site)
    wait, release = site.gate()
    runs = ("echo head > table", f"echo row >> table; echo 1 >> ../../began; {wait}")
    site.write("p.toml", "".join(f"[[step]]\nrun = '''{run} '''\n" for run in runs))
    site.submit("--cpus", "1", "--protocol", "p.toml", "--out", "out")
    until(lambda: lines(site, "began"))
    site.cancel_behind_jobfits_back()
    until(lambda: len(lines(site, "began")) == 2)
    release()
    site.jobfit("wait", "--all")
    assert lines(site, "out/p/table") == ["head", "row"]
    until_no_pilot_is_left(site)
