"""Jobs whose true outcome is known, and the check that jobfit's account of them is right."""

import itertools
import json
import os
import shlex
import sqlite3
from collections import Counter

EVERY_POINT = "JOBFIT_TEST_KILLS" in os.environ


def killing_at(call, nth, log):
    return ["strace", "-o", log, "-e", f"trace={call}", "-e", f"inject={call}:signal=KILL:when={nth}"]


def occurrences(call):
    return itertools.count(1, 1 if EVERY_POINT else {"pwrite64": 9, "openat": 3}.get(call, 1))


class Audit:
    """Each job appends its id to a file, and exits with a code that follows from its id."""

    def __init__(self, jobfit):
        self.jobfit = jobfit
        self.acknowledged = set()
        self.killed_keepers = set()
        self.observes = False
        jobfit.write("ran", "")

    def arguments(self, jobs, work="true"):
        ran = shlex.quote(str(self.jobfit.dir / "ran"))
        line = f'echo "$JOBFIT_JOB_ID" >> {ran}; : {{n}}; {work}; exit $((JOBFIT_JOB_ID % 3))'
        what = ("-c", line)
        if self.observes:
            what = ("--protocol", self.jobfit.write("p.toml", f"[[step]]\nrun = {json.dumps(line)}"))
        return ("--cpus", "1", "--mem", "20M", "--sweep", f"n=1..{jobs}", *what)

    def submit(self, jobs, *options, work="true", **launch):
        ids = self.jobfit.submit(*options, *self.arguments(jobs, work), **launch)
        self.acknowledged.update(ids)
        return ids

    def check(self, slots, batch_size):
        jobfit = self.jobfit
        jobfit.run("wait", "--all", code=None)
        status = jobfit.status()
        jobs = {job["id"]: job for job in status["jobs"]}
        runs = Counter(map(int, jobfit.read("ran").split()))
        assert self.acknowledged <= jobs.keys() and runs.keys() <= jobs.keys()
        assert set(Counter(job["batch"] for job in jobs.values()).values()) == {batch_size}
        for job_id, job in jobs.items():
            if job["state"] == "lost":
                assert self._keepers_of(job_id) & self.killed_keepers and runs[job_id] <= 1, job
            else:
                expected = ("failed" if job_id % 3 else "done", job_id % 3, 1)
                assert (job["state"], job["exit_code"], runs[job_id]) == expected, job
        assert status["counts"] == Counter(job["state"] for job in jobs.values())

        assert not any(status["pool"]["granted"].values())
        jobfit.run("run-local", "--cpus", slots, "--", "true")  # the whole pool is free
        with sqlite3.connect(jobfit.state / "hosts/local/queue.db") as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        database.close()
        return status["counts"]

    def _keepers_of(self, job_id):
        records = self.jobfit.record(job_id).parent.glob(f"{job_id}.*")
        serials = [record.suffix[1:] for record in records if record.stem == str(job_id)]
        return {self.jobfit.start_of(job_id, serial).get("pid") for serial in serials}
