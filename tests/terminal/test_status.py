"""What `status` says, read through a pipe."""

import re
import subprocess

import pytest

from jobfit.hosts.opening import open_store
from jobfit.model.resources import Resources
from jobfit.operations.inspect.overview import Observer
from jobfit.operations.targets import Target, find_target
from jobfit.queue.attempts import Intent, explain_queued
from jobfit.queue.jobs import get_job
from jobfit.queue.lifecycle import begin_attempt
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process
from support.cli import until


def text(jobfit, *args):
    return re.sub(" +", " ", jobfit.run("status", *args).stdout)


def test_an_empty_queue_says_how_to_begin(jobfit):
    shown = text(jobfit)
    assert "no jobs" in shown
    assert "jobfit submit --" in shown


@pytest.mark.slow
def test_each_wait_has_its_reason(jobfit):
    jobfit.configure(slots=1)
    gate = jobfit.gate()
    jobfit.submit("--name", "first", "--cpus", 1, "--mem", "64M", "-c", gate.line)
    gate.wait()
    jobfit.submit("--name", "next", "--cpus", 1, "--mem", "1M", "--sweep", "n=1..3", "--", "true")
    jobfit.submit("--name", "later", "--after", 1, "--", "true")
    jobfit.submit("--name", "parked", "--hold", "--", "true")
    until(lambda: jobfit.attempts(1)[0]["live"] and "needs" in jobfit.job(2)["detail"])

    shown = text(jobfit)
    assert "4 waiting, 1 held, 1 running" in shown
    assert re.search(r"^1 first \S+ \S+ of 1 \S+[KM] of 64M$", shown, re.M)
    assert "2-4 3 next cpus: needs 1 of the CPUs" in shown
    assert "5 1 later dependency: waits for job 1" in shown
    assert "6 1 parked held: until `jobfit release`" in shown


@pytest.mark.slow
def test_failures_are_grouped_by_cause_and_their_command_continues_them(jobfit, pipeline):
    shown = text(jobfit)
    assert re.search(
        r"2 jobs \(s2, s5\) at check: exit code 1\n \| s./size is truncated.*\n.*resume 2,5\n", shown
    )
    assert "job 3 (s3) at check: exit code 1\n | no licence left\n to go on: jobfit resume 3\n" in shown
    assert "1 steps.toml 3/7 3 failed, 1 blocked" in shown
    assert "jobs 2-3,5 did not succeed" in shown
    jobfit.run("worker", "--stop")
    commands = re.findall(r"to go on: jobfit (.*)", shown)
    resumed = [jobfit.run(*command.split(), "--no-worker").stdout for command in commands]
    assert sorted(resumed) == ["2\n5\n", "3\n"]
    assert "FAILED" not in text(jobfit)


def test_a_batch_tells_how_many_of_its_jobs_did_not_have_to_run(jobfit, tmp_path):
    (tmp_path / "made1").touch()
    jobfit.run("run", "--sweep", "n=1..3", "--skip-if-exists", f"{tmp_path}/made{{n}}", "--", "true")
    assert "3/3 1 skipped\n" in text(jobfit)


def test_logs_that_all_differ_do_not_make_a_cause_each(jobfit):
    lines = "".join(f"echo lost {letter * 3} >&2; exit 4\n" for letter in "abcdefghij")
    jobfit.run("run-local", "--commands", "-", input=lines, code=1)
    assert re.findall(r"(\d+) jobs \(.*exit code 4", text(jobfit)) == ["10"]


def test_an_id_gives_steps_attempts_and_the_end_of_the_log(jobfit, pipeline):
    shown = text(jobfit, 3)
    assert "Step 1 count done" in shown
    assert "outputs size" in shown
    assert re.search(
        r"Step 2 check failed\n(.*\n)+ 1 failed .* exit code 1\n(.*\n)* \| no licence left\n", shown
    )
    assert "no licence left" in jobfit.run(*re.search("whole log jobfit (.*)", shown)[1].split()).stdout


@pytest.mark.slow
def test_lists_are_a_screenful_unless_all_is_asked_for(jobfit):
    jobfit.submit("--hold", "--sweep", "n=1..1500", "--", "true")
    jobfit.run("kill", "700-702")
    assert text(jobfit, "--state", "held").endswith("\nand 1,457 more: add --all\n")
    assert re.findall(r"^\d+", text(jobfit, "--state", "killed"), re.M) == ["700", "701", "702"]
    assert re.findall(r"^\d+", text(jobfit, "--all"), re.M) == [str(n) for n in range(1, 1501)]
    assert text(jobfit, "--state", "failed") == ""
    assert "1-1500 1,497 true held" in text(jobfit)
    assert "WAITING" not in text(jobfit, "--summary")


def test_a_long_sheet_folds_into_one_row_beside_its_gather(jobfit):
    jobfit.write(
        "steps.toml", '[[step]]\nname = "a"\nrun = "echo {n}"\n[[gather]]\nname = "all"\nrun = "true"'
    )
    jobfit.submit("--no-worker", "--protocol", "steps.toml", "--sweep", "n=1..1000")
    shown = text(jobfit)
    assert "\n1-1000 1,000 steps.toml a no-worker" in shown
    assert "\n1001 1 all all dependency" in shown


def test_jobs_in_a_schedulers_queue_fold_by_its_reason(jobfit, monkeypatch):
    monkeypatch.setenv("JOBFIT_STATE_DIR", str(jobfit.state))
    jobfit.submit("--no-worker", "--sweep", "n=1..30", "--", "echo", "{n}")
    with open_store(this_process()) as store, store.transaction():
        for job_id in range(1, 22):
            begin_attempt(store, get_job(store, job_id), Intent("batch", "hpc", Resources(1000)))
            why = "Resources" if job_id == 1 else "Priority"
            explain_queued(store, job_id, 1, f"7_{job_id}", f"pending on hpc as 7_{job_id}: {why}")
    shown = text(jobfit)
    assert "\n1 1 echo__n_1 cluster: pending on hpc as 7_1: Resources\n" in shown
    assert "\n2-21 20 echo cluster: pending on hpc: Priority\n22-30 9 echo no-worker" in shown


@pytest.mark.slow
def test_the_command_covers_failures_beyond_those_that_were_read(jobfit):
    jobfit.run("run-local", "--sweep", "n=1..120", "--", "false", "{n}", code=1)
    shown = text(jobfit)
    assert "and 20 more" in shown
    command = re.search("to go on: jobfit (.*)", shown)[1]
    assert len(jobfit.run(*command.split(), "--no-worker").stdout.split()) == 120


@pytest.mark.slow
def test_another_hosts_worker_and_jobs_are_shown(jobfit):
    jobfit.submit("--hold", "--name", "theirs", "--", "true", env={"JOBFIT_HOST": "login2"})
    jobfit.env["JOBFIT_HOST"] = "login1"
    until(lambda: "theirs held" in text(jobfit))
    assert re.search(r"^ (running|stopped) on login2", text(jobfit), re.M)
    assert "queued on login2" in text(jobfit, 1)


@pytest.mark.slow
def test_a_pipe_gets_the_same_plain_text_each_time(jobfit, pipeline):
    until(lambda: jobfit.worker_pid() is None)
    first = jobfit.run("status", env={"COLUMNS": "40", "FORCE_COLOR": "1"}).stdout
    assert first.isascii()
    assert "\x1b" not in first
    assert " ago" not in first
    assert first == jobfit.run("status").stdout


@pytest.mark.parametrize("args", [("status", "--all"), ("status", "--json"), ("status", "--watch")])
def test_a_closed_pipe_is_silent(jobfit, args):
    jobfit.submit("--hold", "--sweep", "n=1..5000", "--", "true")
    status = jobfit.start(*args)
    subprocess.run(["head", "-c", "10"], stdin=status.stdout, stdout=subprocess.DEVNULL, check=True)
    status.stdout.close()
    assert (status.stderr.read(), status.wait()) == ("", 141)


@pytest.mark.slow
def test_the_finish_is_estimated_once_a_kind_is_known(jobfit):
    jobfit.configure(slots=1)
    jobfit.submit("--wait", "--cpus", 1, "--", "sleep", "1")
    assert jobfit.status("--summary")["forecast"] is None
    jobfit.submit("--cpus", 1, "--sweep", "n=1..3600", "--", "sleep", "1")
    forecast = until(lambda: jobfit.status("--summary")["forecast"])
    assert forecast["finish_at"] - jobfit.job(2)["submitted_at"] > 3000
    assert re.search(r"^Jobs .*; (about|at least) \w+ left \(until ", text(jobfit), re.M)


@pytest.mark.parametrize("args", [("submit", "--no-worker", "--", "true"), ("status", "--json"), ("status",)])
def test_scripts_do_not_pay_for_drawing(jobfit, args):
    jobfit.submit("-c", jobfit.gate().line)
    report = jobfit.run(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "jinja2"}


@pytest.mark.slow
def test_the_work_of_a_look_does_not_grow_with_the_queue(jobfit, monkeypatch):
    """Counted in instructions of SQLite's virtual machine, which a busy computer does not change."""
    monkeypatch.setenv("JOBFIT_STATE_DIR", str(jobfit.state))

    def grow(jobs):
        ids = jobfit.submit("--no-worker", "--sweep", f"n=1..{jobs}", "--", "true")
        jobfit.run("kill", f"{ids[0]}-{ids[jobs // 2]}")

    def instructions(batch):
        ticks = []
        with open_store(this_process()) as store:
            observer = Observer(
                store, load_config(this_process()), find_target(store, (), batch) if batch else Target()
            )
            store._connection.set_progress_handler(lambda: ticks.append(1), 10)
            observer.overview(most_running=10)
            observer.listing(("killed", "waiting"), 40)
        return len(ticks)

    grow(6000)
    small = instructions(None), instructions(1)
    grow(100_000)
    assert instructions(None) < 2.2 * small[0]  # it now shows two batches
    assert instructions(2) < 1.2 * small[1]
