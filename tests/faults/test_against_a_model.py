"""Seeded commands against a ledger that the jobs write: `done` is true, and so is every code of `wait`."""

import contextlib
import os
import random
import shutil
import signal
from collections import Counter

import pytest

from support.cli import until

SEEDS = int(os.environ.get("JOBFIT_TEST_SEEDS", "3"))
MOVES = 45
SUCCEEDED = ("done", "skipped")
ENDED = (*SUCCEEDED, "failed", "killed", "lost", "blocked")

# A step writes one line as it begins, and one as the last thing that it does.
STEP = """
echo "$JOBFIT_JOB_ID $1 begin" >> "$LEDGER"
sleep "$2"
if [ "$3" = bad ] && [ ! -e "$LEDGER.$JOBFIT_JOB_ID.mended" ]; then exit 7; fi
echo "$JOBFIT_JOB_ID" > "result.$1"
echo "$JOBFIT_JOB_ID $1 end" >> "$LEDGER"
"""
PROTOCOL = """
[[step]]
run = "bash {step} 0 {pause} good"
[[step]]
run = "bash {step} 1 {pause} {mood}"
"""


class Model:
    def __init__(self, jobfit, seed):
        self.jobfit, self.random = jobfit, random.Random(seed)
        self.ledger = jobfit.write("ledger", "")
        self.step = jobfit.write("step.sh", STEP)
        jobfit.write("p.toml", PROTOCOL)
        jobfit.env["LEDGER"] = str(self.ledger)
        jobfit.configure(slots=3)
        self.asked = Counter()
        """This counts, by job, the submission and the resumes that asked for it."""
        self.awaits, self.workspaces, self.cleaned = {}, {}, {}
        self.removed, self.waits = set(), []

    def pick(self):
        return self.random.choice([job for job in self.asked if job not in self.cleaned] or [None])

    def states(self):
        return {job["id"]: job["state"] for job in self.jobfit.jobs()} | self.cleaned

    def submit(self):
        choose, after = self.random.choice, self.pick() if self.random.random() < 0.3 else None
        options = ["--cpus", 1, "--mem", "20M", "--sweep", f"n=1..{choose([1, 2, 3])}"]
        options += [
            "--param",
            f"pause={choose([0, 0.1, 0.6])}",
            "--param",
            f"mood={choose(['good'] * 3 + ['bad'])}",
        ]
        options += ["--after", after] if after else []
        if choose([True, False]):
            options += [
                "--protocol",
                "p.toml",
                "--ref",
                f"step={self.step}",
                "--out",
                f"out{len(self.asked)}",
            ]
        else:
            options += ["-c", ": {n}; bash step.sh 0 {pause} {mood}"]
        ids = self.jobfit.submit(*options)
        for job in self.jobfit.jobs(*ids):
            self.asked[job["id"]] += 1
            self.awaits[job["id"]], self.workspaces[job["id"]] = after, job["workspace"]

    def steer(self, job):
        self.jobfit.run(self.random.choice(["kill", "hold", "release", "pause", "unpause"]), job, code=None)

    def resume(self, job):
        self.jobfit.write(f"ledger.{job}.mended", "")
        resumed = [int(word) for word in self.jobfit.run("resume", job, code=None).stdout.split()]
        self.asked.update(resumed)

    def clean(self, job):
        state = self.states()[job]
        if state in ENDED and state != "blocked":
            self.jobfit.run("clean", job)
            if job not in {each["id"] for each in self.jobfit.jobs()}:
                self.cleaned[job] = state

    def remove_workspace(self, job):
        if self.workspaces[job]:
            has_ended_well = self.states()[job] in SUCCEEDED
            shutil.rmtree(self.workspaces[job], ignore_errors=True)
            # One that was ending just then may have been done before the removal, and so may lack its files.
            if has_ended_well or self.count(job, 1, "end") or os.path.exists(self.workspaces[job]):
                self.removed.add(job)

    def kill_worker(self, job):
        if pid := self.jobfit.worker_pid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def wait(self, job):
        ids = [each for each in range(job, job + self.random.choice([1, 3])) if each in self.asked]
        code = self.jobfit.run("wait", f"{ids[0]}-{ids[-1]}", "--timeout", "0.5s", code=None).returncode
        if code != 124:
            self.check_code(ids, code)

    def check_code(self, ids, code):
        """Nothing but this test changes a job that has ended, so its state is still what `wait` saw."""
        states = self.states()
        assert all(states[job] in ENDED for job in ids), (ids, states)
        assert (code == 0) == all(states[job] in SUCCEEDED for job in ids), (ids, code, states)
        if code == 0:
            assert all(self.count(job, 1 if self.workspaces[job] else 0, "end") for job in ids)
        assert code in (0, 1) or len(ids) == 1
        self.waits.append(code)

    def count(self, job, step, event):
        return self.ledger.read_text().splitlines().count(f"{job} {step} {event}")

    def play(self):
        moves = (
            [self.steer] * 4
            + [self.resume, self.wait] * 2
            + [self.clean, self.remove_workspace, self.kill_worker]
        )
        for _ in range(MOVES):
            job = self.pick()
            self.random.choice(moves)(job) if job and self.random.random() > 0.25 else self.submit()

    def finish(self):
        for command in ("release", "unpause"):
            self.jobfit.run(command, "--all", code=None)
        self.jobfit.run("wait", "--all", "--timeout", "120s", code=None)
        until(lambda: set(self.states().values()) <= set(ENDED))
        for job in self.asked.keys() - self.cleaned.keys():
            self.check_code([job], self.jobfit.run("wait", job, code=None).returncode)

    def check_ledger(self):
        lines, states = self.ledger.read_text().splitlines(), self.states()
        for job, asked in self.asked.items():
            steps = (0, 1) if self.workspaces[job] else (0,)
            for step in steps:
                assert self.count(job, step, "begin") <= asked, (
                    f"job {job} ran more often than it was asked to"
                )
            own = [line for line in lines if line.split()[0] == str(job)]
            if own and (after := self.awaits[job]):
                assert f"{after} {1 if self.workspaces[after] else 0} end" in lines[: lines.index(own[0])]
            if states[job] in SUCCEEDED:
                assert own[-2:] == [f"{job} {steps[-1]} begin", f"{job} {steps[-1]} end"], own
                assert all(self.count(job, step, "end") for step in steps)
                if self.workspaces[job] and job not in self.removed:
                    assert all(os.path.exists(f"{self.workspaces[job]}/result.{step}") for step in steps)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_done_jobs_ran_and_waits_told_the_truth(jobfit, seed):
    model = Model(jobfit, seed)
    model.play()
    model.finish()
    model.check_ledger()
    assert 0 in model.waits
