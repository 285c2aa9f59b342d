"""Machines that differ from a plain workstation: their file systems, their cards and their cgroups."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from jobfit.backends.pilots.agent.pilot import _gpus_of
from jobfit.command.paths import same_file_key
from jobfit.formats.fleets import PilotSpec
from jobfit.keeper import evidence
from jobfit.model.resources import Resources
from jobfit.system import processes
from jobfit.system.cards import granted_gpus
from jobfit.system.process_tree import children_of
from support.tools import require

SPLIT_CARD = """#!/bin/sh
case $1 in
--query-gpu=index) seq 0 1 ;;
--query-gpu=*) echo "1, GPU-b, 950, 8000" ;;
--query-compute-apps=*) cat "$HOME/apps" 2>/dev/null ;;
-L) echo "GPU 0: A100 (UUID: GPU-a)
  MIG 3g.20gb     Device  0: (UUID: MIG-x)
  MIG 3g.20gb     Device  1: (UUID: MIG-y)
GPU 1: A100 (UUID: GPU-b)" ;;
esac
"""
CARDS = 'echo "${CUDA_VISIBLE_DEVICES-} ${ROCR_VISIBLE_DEVICES-} ${CUDA_DEVICE_ORDER-}"'


@pytest.fixture
def cards(jobfit):
    jobfit.env["PATH"] += f":{jobfit.write('bin/nvidia-smi', SPLIT_CARD, 0o755).parent}"


@pytest.mark.parametrize(
    ("count", "env", "expected"),
    [
        (3, {}, "MIG-x,MIG-y,1  PCI_BUS_ID"),
        (1, {"CUDA_VISIBLE_DEVICES": "1"}, "1  "),
        (1, {"ROCR_VISIBLE_DEVICES": "5,6"}, " 5 "),
        (2, {"SGE_HGR_gpu": "gpu2 gpu3"}, "2,3  "),
    ],
)
def test_a_step_gets_the_cards_that_were_granted(jobfit, cards, count, env, expected):
    assert jobfit.run("run-local", "--gpus", count, "-c", CARDS, env=env).stdout == f"{expected}\n"


@pytest.mark.parametrize(("apps", "pool"), [("", {}), ("GPU-b, 999999999, 950", {"avoid_busy_gpus": False})])
def test_a_desktop_blocks_no_card_and_the_check_can_be_turned_off(jobfit, cards, apps, pool):
    jobfit.write("../home/apps", apps)
    jobfit.configure(gpus=[1], **pool)
    assert jobfit.run("run", "--gpus", 1, "printenv", "CUDA_VISIBLE_DEVICES").stdout == "1\n"


def test_hips_variable_chooses_among_the_cards_that_rocr_shows(jobfit):
    env = {"HIP_VISIBLE_DEVICES": "0,1", "ROCR_VISIBLE_DEVICES": "5,6"}
    assert jobfit.run("run-local", "--gpus", 1, "printenv", *env, env=env).stdout == "0\n5,6\n"


def test_htcondors_mark_for_no_card_is_no_card():
    assert granted_gpus({"CUDA_VISIBLE_DEVICES": "10000"}) == []


def test_a_process_is_known_again_after_the_clock_was_set_where_there_is_no_proc(monkeypatch):
    monkeypatch.setattr(processes, "HAS_PROC", False)
    before = processes._start_time(os.getpid())
    monkeypatch.setattr(psutil.Process, "create_time", lambda self: 12345.0)
    assert before and processes._start_time(os.getpid()) == before


@pytest.mark.parametrize(("platform", "release"), [("darwin", "24.1.0"), ("linux", "6.6-microsoft-WSL2")])
def test_names_that_differ_in_case_clash_where_folders_would(monkeypatch, platform, release):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("", "", release, "", "")))
    assert same_file_key("A1") == same_file_key("a1")


@pytest.mark.slow
def test_time_for_which_a_scheduler_suspends_a_job_is_not_the_steps(jobfit):
    gate = jobfit.gate()
    job = jobfit.submit_one("--time", "4s", "-c", gate.line)
    step = psutil.Process(gate.wait()[0])
    keeper = next(each for each in step.parents() if each.pid == os.getsid(step.pid))
    for process in (keeper, step):
        process.suspend()
    time.sleep(4.5)
    for process in (step, keeper):
        process.resume()
    gate.open()
    jobfit.run("wait", job)
    assert jobfit.attempts(job)[0]["duration_s"] < 4


def test_a_pilot_never_guesses_its_card(jobfit, cards, monkeypatch):
    spec = PilotSpec("p", Resources(gpus=1), Resources(), Resources(), 60, 1, 1, gpu_resource="cuda")
    monkeypatch.setattr(os, "environ", {"PATH": jobfit.env["PATH"]})
    assert "did not say which 1 of the node's 3" in _gpus_of(spec)[1]
    os.environ.update(SGE_HGR_cuda="1")
    assert _gpus_of(spec) == (["1"], None)


@pytest.mark.parametrize(
    ("fault", "missing"),
    [
        ("flock:error=ENOSYS", "locks"),
        ("?link,linkat:error=EPERM", "hard links"),
        ("?mknod,mknodat:error=EPERM", "named pipes"),
    ],
)
def test_what_a_file_system_lacks_is_named(jobfit, fault, missing):
    require("strace")
    prefix = ("strace", "-qq", "-o", os.devnull, "-e", f"inject={fault}")
    assert f"has no {missing}" in jobfit.run("submit", "true", prefix=prefix, code=3).stderr


def test_a_long_list_of_children_is_read_to_its_end():
    line = "for n in $(seq 900); do sleep 600 & done; echo; read"
    with subprocess.Popen(["bash", "-c", line], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        children = psutil.Process(shell.pid).children()
        try:
            assert sorted(children_of(shell.pid)) == sorted(child.pid for child in children)
            assert len(children) == 900
        finally:
            for child in children:
                child.kill()


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("srun: error: node2: tasks 0-3: Out Of Memory", "out-of-memory"),
        ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0. Some of your", "out-of-memory"),
        ("[2026-01-01T00:00:00.1] error: Detected 2 oom_kill events in StepId=7.0. Some", "out-of-memory"),
        ("srun: error: node2: task 0: Exited with exit code 1", "exit"),
    ],
)
def test_slurms_word_on_a_kill_for_memory_is_believed(jobfit, words, reason):
    jobfit.write("said", f"{words}\n")
    jobfit.run("submit", "--wait", "--mem", "100M", "-c", "cat said >&2; exit 1", code=1)
    assert jobfit.job(1)["reason"] == reason


def test_a_kill_in_the_cgroup_of_an_srun_counts_for_the_job_that_called_it(tmp_path, monkeypatch):
    job = tmp_path / "job_7"
    own = job / "step_batch/user/task_0"
    own.mkdir(parents=True)
    (own / "cgroup.procs").write_text(f"{os.getpid()}\n")
    for folder in (own, job):
        (folder / "memory.events").write_text("oom 0\noom_kill 0\n")
    monkeypatch.setattr(evidence, "cgroup_folders", lambda *_: [str(own), str(job)])
    kills = evidence.KernelKills()
    assert evidence.memory_evidence(kills, os.devnull) is None
    (job / "memory.events").write_text("oom 1\noom_kill 1\n")
    assert evidence.memory_evidence(kills, os.devnull) == "cgroup"
