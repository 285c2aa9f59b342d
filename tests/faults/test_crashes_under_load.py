"""Kills the worker, keepers and commands at random while jobs pour through.

The seed fixes the order of the victims and the pauses; the system's scheduling is the rest of the chance.
"""

import contextlib
import os
import random
import time

import psutil
import pytest

from support.crashes import Audit

KILLS = int(os.environ.get("JOBFIT_TEST_KILLS", "40"))
SEED = int(os.environ.get("JOBFIT_TEST_SEED", "1"))
SLOTS, BATCH_SIZE = 4, 10


def by_role(jobfit):
    found = {"worker": [], "keeper": []}
    for process in jobfit.processes():
        with contextlib.suppress(psutil.Error):
            words = " ".join(process.cmdline())
            if "jobfit.worker" in words:
                found["worker"].append(process)
            elif "jobfit.keeper" in words:
                found["keeper"].append(process)
    return found


@pytest.mark.slow
@pytest.mark.timeout(300 + 3 * KILLS)
def test_every_job_ends_in_its_true_state_and_none_runs_twice(jobfit):
    jobfit.configure(slots=SLOTS)
    audit, chance = Audit(jobfit), random.Random(SEED)
    began = time.monotonic()
    audit.submit(BATCH_SIZE)
    submit_s = time.monotonic() - began
    kills = dict.fromkeys(("worker", "keeper", "command"), 0)
    while sum(kills.values()) < KILLS:
        role = chance.choice(list(kills))
        arguments = audit.arguments(BATCH_SIZE, work=f"sleep 0.0{chance.randrange(6)}")
        commands = [jobfit.start("submit", *arguments)]
        if chance.random() < 0.3:
            commands.append(
                jobfit.start("status", "--summary", "--json")
            )  # with no worker, it reads records itself
        time.sleep(chance.uniform(0.3, 1.5) * submit_s)  # the moment of the kill is what is drawn
        victims = (
            [psutil.Process(c.pid) for c in commands if c.poll() is None]
            if role == "command"
            else by_role(jobfit)[role]
        )
        if victims:
            victim = victims[int(chance.random() * len(victims))]
            audit.killed_keepers |= {victim.pid} if role == "keeper" else set()
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
                kills[role] += 1
        outputs = [command.communicate() for command in commands]
        assert all(command.returncode in (0, -9) for command in commands), outputs
        audit.acknowledged.update(map(int, outputs[0][0].split()))
    counts = audit.check(SLOTS, BATCH_SIZE)
    assert all(kills.values())
    print(f"kills: {kills}; jobs: {counts}")


@pytest.mark.slow
def test_fifty_submitters_at_once_during_a_run(jobfit):
    jobfit.configure(slots=SLOTS)
    audit, gate = Audit(jobfit), jobfit.gate()
    audit.submit(2, work=gate.line)
    gate.wait(2)
    submitters = [jobfit.start("submit", *audit.arguments(2)) for _ in range(50)]
    for submitter in submitters:
        stdout, stderr = submitter.communicate()
        assert (submitter.returncode, stderr) == (0, "")
        audit.acknowledged.update(map(int, stdout.split()))
    gate.open()
    assert len(audit.acknowledged) == 102 and "lost" not in audit.check(SLOTS, 2)
