"""The pool, how it is handed out, and what is measured."""

import os
import shlex
import subprocess

import pytest

from jobfit.system.cgroups import cgroup_folders
from jobfit.system.hardware import cgroup_cpus, cgroup_memory_limits
from support.cli import PYTHON, until
from support.machines import own_cgroup
from support.memory import hold
from support.tools import require

MIB = 1 << 20
SMALL = ("--cpus", "0.1", "--mem", "10M")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pool", "need", "reason"),
    [
        ({"cpus": 0.9}, ("--cpus", "0.3", "--mem", "10M"), "cpus"),
        ({"cpus": 1, "scale": 0.33}, ("--cpus", "1", "--mem", "10M"), "cpus"),
        ({"mem": "300M"}, ("--cpus", "0.1", "--mem", "100M"), "memory"),
        ({"disk": "35M"}, (*SMALL, "--disk", "10M"), "disk"),
        ({"gpus": 3}, (*SMALL, "--gpus", "1"), "gpus"),
        ({"resources.database": 7}, (*SMALL, "--use", "database=2"), "resource"),
    ],
)
def test_exactly_as_many_start_as_fit_and_the_next_says_why(jobfit, pool, need, reason):
    jobfit.configure(**pool)
    gate = jobfit.gate()
    jobfit.submit(*need, "--sweep", "n=1..5", "-c", gate.line)
    gate.wait(3)
    jobfit.wait_for(5, "waiting", reason)
    assert jobfit.counts() == {"running": 3, "waiting": 2}
    gate.open()
    jobfit.run("wait", "--all")


@pytest.mark.slow
def test_gpus_are_found_with_nvidia_smi_and_each_goes_to_one_job(jobfit):
    jobfit.write(
        "bin/nvidia-smi", '#!/bin/sh\n[ "$1" = --query-gpu=index ] && printf "0\\n1\\n2\\n"\n', 0o755
    )
    jobfit.env["PATH"] = f"{jobfit.dir}/bin:{jobfit.env['PATH']}"
    gate = jobfit.gate()
    for count in (2, 1):
        jobfit.submit(*SMALL, "--gpus", count, "-c", f"echo $CUDA_VISIBLE_DEVICES; {gate.line}")
    gate.wait(2)
    jobfit.kill_worker()  # the next worker must know which are taken
    jobfit.submit(*SMALL, "--gpus", "1", "-c", "echo $CUDA_VISIBLE_DEVICES")
    jobfit.wait_for(3, "waiting", "gpus")
    jobfit.run("kill", "2")
    jobfit.run("wait", "3")
    assert [jobfit.run("logs", job_id).stdout for job_id in (1, 2, 3)] == ["0,1\n", "2\n", "2\n"]


def test_the_gpus_of_an_allocation_are_the_pool(jobfit):
    line = "echo $CUDA_VISIBLE_DEVICES"
    assert (
        jobfit.run("run-local", "--gpus", "1", "-c", line, env={"CUDA_VISIBLE_DEVICES": "5,7"}).stdout
        == "5\n"
    )


@pytest.mark.slow
def test_small_steps_pass_a_blocked_one_in_toils_order(jobfit):
    jobfit.configure(slots=4, mem="600M", reserve_after="1h")
    gates = {name: jobfit.gate(name) for name in ("big", "first", "second")}

    def submit(name, cpus, mem="10M", after=None):
        line = gates[name].line if name in gates else f"echo {name} >> order"
        return jobfit.submit_one(
            "--cpus", cpus, "--mem", mem, *(["--after", after] if after else []), "-c", line
        )

    submit("big", 2)
    first_child = submit("first-child", 3, "300M", after=submit("first", 1))
    grandchild = submit(
        "second-grandchild", 2, "400M", after=submit("second-child", 2, "400M", submit("second", 1))
    )
    for gate in gates.values():
        gate.wait()
    gates["first"].open()
    jobfit.wait_for(first_child, "waiting", "cpus")
    gates["second"].open()
    jobfit.run("wait", grandchild)
    gates["big"].open()
    jobfit.run("wait", "--all")
    assert jobfit.read("order").split() == ["second-child", "second-grandchild", "first-child"]


@pytest.mark.slow
def test_a_small_input_passes_a_large_one_of_its_own_batch(jobfit):
    jobfit.configure(mem="300M", reserve_after="1h")
    gate = jobfit.gate()
    jobfit.submit("--cpus", "0.1", "--mem", "150M", "-c", gate.line)
    gate.wait()
    for name, size in {"large": 200, "middle": 160, "small": 10}.items():
        jobfit.write(name, "x" * size)
    sized = ("--cpus", "0.1", "--mem", "1048576 * input")
    large, middle, small = jobfit.submit(*sized, "--sweep", "f=large,middle,small", "--", "cat", "{f}")
    jobfit.run("wait", small)
    assert [jobfit.job(each)["reason"] for each in (large, middle)] == ["memory", "memory"]
    gate.open()
    jobfit.run("wait", "--all")


@pytest.mark.slow
def test_a_large_job_is_not_starved_by_a_stream_of_small_ones(jobfit):
    jobfit.configure(slots=2, reserve_after="0.5s")
    gate = jobfit.gate()
    small = ("--cpus", "1", "--mem", "10M")
    jobfit.submit(*small, "-c", gate.line)
    gate.wait()
    large = jobfit.submit_one("--cpus", "2", "--mem", "10M", "--", "true")
    last = jobfit.submit(*small, "--sweep", "n=1..2000", "--", "sleep", "0.1")[-1]
    jobfit.wait_for(last, "waiting", "reservation")
    gate.open()
    jobfit.run("wait", large)
    gate_ended, large_started = jobfit.job(1)["ended_at"], jobfit.attempts(large)[0]["started_at"]
    begun = [step["attempts"] for job in jobfit.jobs("--state", "done") for step in job["steps"]]
    assert not [a for (a,) in begun if gate_ended < a["started_at"] < large_started]


@pytest.mark.slow
def test_beyond_the_guaranteed_cpus_steps_start_only_while_the_machine_is_idle(jobfit):
    require("taskset")
    core = str(min(os.sched_getaffinity(0)))
    jobfit.configure(guaranteed_cpus=0.5)
    gate, pinned = jobfit.gate(), ["taskset", "-c", core]
    with subprocess.Popen([*pinned, PYTHON, "-c", "while True: pass"]) as busy:
        try:
            jobfit.submit(
                "--cpus", "0.5", "--mem", "10M", "--sweep", "n=1..2", "-c", gate.line, prefix=pinned
            )
            gate.wait()
            until(lambda: "only idle ones" in jobfit.job(2)["detail"])
            assert jobfit.counts() == {"running": 1, "waiting": 1}
        finally:
            busy.kill()
    gate.open()
    jobfit.run("wait", "--all")


@pytest.mark.slow
@pytest.mark.timeout(1800)  # beside other tests, the machine may be idle only when they end
def test_idle_cpus_beyond_the_guaranteed_ones_are_used(jobfit):
    jobfit.configure(guaranteed_cpus=0)
    jobfit.run("run-local", "--cpus", "0.01", "--", "true")
    assert jobfit.status()["pool"]["guaranteed_cpus"] == 0


@pytest.mark.parametrize(
    ("need", "numbers"),
    [
        (("--cpus", "5"), "5 CPUs (2.5 at a scale of 0.5) and the pool has 1"),
        (("--mem", "2G"), "2G of memory and the pool has 500M"),
        (("--disk", "3G"), "3G of disk and the pool has 1G"),
        (("--gpus", "2"), "2 of the GPUs and the pool has 1"),
        (("--use", "licence=1"), "1 of the resource 'licence' and the pool has 0"),
    ],
)
def test_a_request_that_can_never_fit_is_refused_with_the_numbers(jobfit, need, numbers):
    jobfit.configure(cpus=1, scale=0.5, mem="500M", disk="1G", gpus=1)
    assert numbers in jobfit.run("submit", *need, "--", "true", code=2).stderr
    assert jobfit.counts() == {}


def test_limits_above_the_hardware_are_lowered_with_a_warning(jobfit):
    jobfit.configure(cpus=9999, mem="900T")
    message = jobfit.run("run-local", "--", "true").stderr
    assert "9999 CPUs were lowered" in message and "900T of memory was lowered" in message
    pool = jobfit.status()["pool"]
    assert pool["cpus"] <= os.cpu_count() and pool["memory_bytes"] < 900 << 40


def test_the_pool_follows_the_affinity(jobfit):
    require("taskset")
    assert jobfit.status(prefix=["taskset", "-c", str(min(os.sched_getaffinity(0)))])["pool"]["cpus"] <= 1


@pytest.mark.parametrize(
    ("variables", "memory_mib"),
    [
        ({"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_NODE": "700"}, 700),
        ({"SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_CPU": "300"}, 300),
        ({"_CONDOR_MACHINE_AD": "machine.ad"}, 256),
        ({"JOB_ID": "1", "NSLOTS": "1"}, None),
        ({"PBS_JOBID": "1.server", "NCPUS": "1"}, None),
        ({"LSB_JOBID": "1", "LSB_DJOB_NUMPROC": "1"}, None),
    ],
)
def test_the_pool_follows_an_allocation(jobfit, variables, memory_mib):
    jobfit.write("machine.ad", "TotalCpus = 64\nCpus = 1\nMemory = 256\n")
    pool = jobfit.status(env=variables)["pool"]
    assert pool["cpus"] <= 1 and memory_mib in (None, pool["memory_bytes"] / MIB)


def test_the_pool_follows_a_real_cgroup(jobfit):
    with (
        own_cgroup("cpu", {"cpu.cfs_quota_us": 50000, "cpu.max": "50000 100000"}) as within_cpu,
        own_cgroup("memory", {"memory.limit_in_bytes": 400 * MIB, "memory.max": 400 * MIB}) as within_memory,
    ):
        pool = jobfit.status(prefix=[*within_cpu, *within_memory])["pool"]
    assert (pool["cpus"], pool["memory_bytes"]) == (0.5, 400 * MIB)


def test_cgroup_v2_limits_count_at_every_level(tmp_path):
    files = {
        "/proc/self/cgroup": "0::/user/job\n",
        "/proc/self/mountinfo": f"30 24 0:26 / {tmp_path} rw,nosuid shared:4 - cgroup2 cgroup2 rw\n",
    }
    (tmp_path / "user/job").mkdir(parents=True)
    for name, text in {
        "job/cpu.max": "max 100000",
        "cpu.max": "150000 100000",
        "job/memory.max": "4096",
    }.items():
        (tmp_path / "user" / name).write_text(text + "\n")
    (tmp_path / "user/memory.max").write_text("max\n")
    folders = cgroup_folders("cpu", files.get)
    assert list(cgroup_cpus(folders)) == [1.5]
    assert list(cgroup_memory_limits(folders)) == [(f"{tmp_path}/user/job", 4096)]


def used_by(jobfit, *arguments):
    return jobfit.attempts(jobfit.submit_one("--wait", *arguments))[0]["used"]


def test_a_peak_just_before_a_child_exits_is_recorded(jobfit):
    used = used_by(jobfit, "-c", f"{PYTHON} -c 'import os; x = b\"x\" * (150 << 20); os._exit(0)'; true")
    assert 150 * MIB <= used["memory_bytes"] < 200 * MIB


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "least_mib"),
    [("os.fork(); x = b'x' * (100 << 20)", 200), ("x = b'x' * (100 << 20); os.fork()", 100)],
)
def test_processes_that_peak_together_add_up_and_shared_pages_count_once(jobfit, order, least_mib):
    script = f"import os, time\n{order}\nwhile not os.path.exists('enough'): time.sleep(0.05)"
    jobfit.submit("--", PYTHON, "-c", script)
    until(lambda: any((a["live"] or {}).get("peak_bytes", 0) >= least_mib * MIB for a in jobfit.attempts(1)))
    jobfit.write("enough", "")
    jobfit.run("wait", "1")
    assert least_mib * MIB <= jobfit.attempts(1)[0]["used"]["memory_bytes"] < (least_mib + 60) * MIB


@pytest.mark.slow
def test_what_a_step_starts_after_a_long_sleep_is_measured(jobfit):
    os.mkfifo(jobfit.dir / "wake")
    jobfit.submit("-c", f"read < wake; {shlex.join(hold(jobfit, 100, 'never'))}; true")
    until(lambda: any(attempt["live"] for attempt in jobfit.attempts(1)))
    jobfit.write("wake", "up\n")
    until(lambda: jobfit.attempts(1)[0]["live"]["memory_bytes"] >= 100 * MIB)


@pytest.mark.slow
def test_cpu_time_counts_an_orphaned_grandchild_and_disk_growth_the_workspace(jobfit):
    jobfit.write(
        "burn.py",
        "import time\nwhile time.process_time() < 0.3: pass\nopen('burnt', 'w').write('x' * 70000)\n",
    )
    run = f"( {PYTHON} {jobfit.dir}/burn.py & ); until [ -s burnt ]; do sleep 0.05; done"
    jobfit.write("p.toml", f'[[step]]\nname = "a"\nrun = "{run}"\n')
    used = used_by(jobfit, "--protocol", "p.toml")
    assert used["cpus"] * jobfit.attempts(1)[0]["duration_s"] >= 0.29
    assert used["disk_bytes"] == 70000
