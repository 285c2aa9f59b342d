"""A job has the priority, limits, CPUs, group and GPUs of its own submitter, whoever started the worker."""

import os
import subprocess

import pytest

from support.tools import missing, require

PROBE = "echo $(nice) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -Ss) $(OMP_NUM_THREADS= nproc) $(id -g)"
NARROW = ("bash", "-c", 'ulimit -Sn 256; ulimit -Ss 4096; exec "$@"', "-")
GPUS = 'echo "[${CUDA_VISIBLE_DEVICES-all}]"'


def by_hand(prefix):
    return subprocess.run([*prefix, "bash", "-c", PROBE], capture_output=True, text=True, check=True).stdout


def keep_worker(jobfit, **options):
    gate = jobfit.gate("worker")
    jobfit.submit("--cpus", 0.1, "--mem", "20M", "-c", gate.line, **options)
    gate.wait()


def one_cpu():
    require("taskset")
    return "taskset", "-c", str(min(os.sched_getaffinity(0)))


@pytest.mark.slow
def test_each_submitter_has_its_own_limits_and_cpus(jobfit):
    narrow = (*NARROW, *one_cpu())
    keep_worker(jobfit, prefix=narrow)
    assert jobfit.status("--summary")["pool"]["cpus"] > 1 or os.cpu_count() == 1
    for prefix in ((), narrow, ("nice", "-n", "7"), ("bash", "-c", 'ulimit -n 300; exec "$@"', "-")):
        done = jobfit.run("run-local", "--cpus", 0.1, "-c", PROBE, prefix=prefix)
        assert (done.stdout, "did not let" in done.stderr) == (by_hand(prefix), False)


def test_a_missing_program_is_named_in_another_context_too(jobfit):
    keep_worker(jobfit)
    jobfit.write("plain", "echo no first line", mode=0o755)
    assert "cannot run ./absent" in jobfit.run("run-local", "--", "./absent", prefix=NARROW, code=1).stderr
    assert jobfit.run("run-local", "--", "./plain", prefix=NARROW).stdout == "no first line\n"


def test_jobs_of_a_submitter_with_one_cpu_run_one_at_a_time(jobfit):
    gate = jobfit.gate()
    keep_worker(jobfit)
    jobfit.submit(
        "--cpus", 1, "--mem", "20M", "--sweep", "n=1,2", "-c", f": {{n}}; {gate.line}", prefix=one_cpu()
    )
    gate.wait()
    jobfit.wait_for(3, "waiting", "cpus")
    gate.open()
    jobfit.run("wait", "2-3")


def test_the_group_is_the_submitters(jobfit):
    if os.getuid():
        missing("root")
    keep_worker(jobfit)
    assert jobfit.run("run-local", "-c", "id -G", group=4321, extra_groups=[4322]).stdout == "4321 4322\n"


@pytest.mark.slow
def test_what_the_system_forbids_is_said(jobfit):
    require("setpriv")
    unprivileged = ("setpriv", "--bounding-set=-sys_nice") if os.getuid() == 0 else ()
    keep_worker(jobfit, prefix=(*unprivileged, "nice", "-n", "10"))
    done = jobfit.run("run-local", "--", "nice")
    assert f"submitter's nice value of {os.nice(0)} (it had {done.stdout.strip()})" in done.stderr
    assert "worker --stop" in jobfit.job(2)["detail"]


@pytest.fixture
def four_cards(jobfit):
    folder = jobfit.write("bin/nvidia-smi", "#!/bin/sh\nseq 0 3", mode=0o755).parent
    jobfit.env["PATH"] += f":{folder}"
    keep_worker(jobfit, env={"CUDA_VISIBLE_DEVICES": "1"})


@pytest.mark.slow
def test_a_job_gets_only_cards_that_its_submitter_may_use(jobfit, four_cards):
    only_3, gate = {"CUDA_VISIBLE_DEVICES": "3"}, jobfit.gate()
    small = ("--cpus", 0.1, "--mem", "20M")
    assert jobfit.run("run-local", "--gpus", 0, "-c", GPUS).stdout == "[]\n"
    assert (
        "CUDA_VISIBLE_DEVICES" in jobfit.run("submit", "--gpus", 2, "--", "true", env=only_3, code=2).stderr
    )

    first, second = jobfit.submit(
        *small, "--gpus", 1, "--sweep", "n=1,2", "-c", f": {{n}}; {GPUS}; {gate.line}", env=only_3
    )
    jobfit.wait_for(second, "waiting", "gpus")
    assert jobfit.run("run-local", *small, "--gpus", 1, "-c", GPUS).stdout == "[0]\n"
    gate.open()
    jobfit.run("wait", first, second)
    assert [jobfit.run("logs", job).stdout for job in (first, second)] == ["[3]\n"] * 2


def test_a_job_without_cards_may_submit_one_that_needs_them(jobfit, four_cards):
    jobfit.write("inner.sh", GPUS)
    line = "jobfit run-local --gpus 2 -- bash inner.sh"
    assert (
        jobfit.run("run-local", "--gpus", 0, "-c", line, env={"CUDA_VISIBLE_DEVICES": "2,3"}).stdout
        == "[2,3]\n"
    )
