"""The queue behind the fake programs: a folder with a JSON file per task, and a process per job.

A test steers it with files in that folder: `down` (no program answers), `full` (tasks stay pending),
`limit` (the most unfinished tasks), `forgetful` (ended tasks vanish), `fail-node` (running tasks die) and
`requeue` (the node fails only once, and its task starts over under the same id). With `no-memory` the site
refuses any request for memory. With `server`, only those who name the server in that file find the jobs.
`limit-NAME` and `closed-NAME` hold for one queue. `hiccups` has a line for each submission to refuse,
and `max-time` the most seconds that a job may ask for.
"""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

SLOTS = 4


class Refused(Exception):
    pass


class Queue:
    def __init__(self, folder):
        self.folder = Path(folder)

    def has(self, switch):
        return (self.folder / switch).exists()

    def tasks(self):
        tasks = [json.loads(path.read_text()) for path in self.folder.glob("task-*.json")]
        tasks.sort(key=lambda task: (task["job"], task["index"] or 0))
        return [task for task in tasks if task["state"] != "ended" or not self.has("forgetful")]

    def is_at(self, server):
        return (server or "") == ((self.folder / "server").read_text() if self.has("server") else "")

    def exceeds(self, switch, amount):
        return self.has(switch) and (amount or 0) > int((self.folder / switch).read_text())

    def is_over_limit(self, more, name=""):
        unfinished = sum(task["state"] != "ended" for task in self.tasks())
        return self.exceeds("limit", unfinished + more) or self.exceeds(f"limit-{name}", more)

    def submit(self, name, indexes, script, start, memory_bytes, seconds, farewells):
        """`start(job, index)` gives the environment, directory and log; `farewells` end a log, by cause."""
        if self.has("hiccups") and (lines := (self.folder / "hiccups").read_text().splitlines(True)):
            (self.folder / "hiccups").write_text("".join(lines[1:]))
            raise Refused(lines[0])
        if memory_bytes and self.has("no-memory"):
            raise Refused("Job rejected: memory comes with the cores here, and cannot be asked for")
        with open(self.folder / "jobs", "a") as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            os.write(counter.fileno(), b".")
            job = os.fstat(counter.fileno()).st_size
        (self.folder / f"script-{job}").write_text(script)
        tasks = [{"job": job, "index": index, "name": name, "state": "pending"} for index in indexes]
        for task in tasks:
            self._save(task)
        if os.fork() == 0:
            os.setsid()
            for descriptor in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            with ThreadPoolExecutor(SLOTS) as slots:
                for task in tasks:
                    slots.submit(
                        self._run, task, *start(job, task["index"]), memory_bytes, seconds, farewells
                    )
            os._exit(0)
        return job

    def cancel(self, job, index):
        found = [task for task in self.tasks() if task["job"] == job and index in (None, task["index"])]
        for task in found:
            self._path(task, "cancel").touch()
            if task["state"] == "pending":
                self._save({**task, "state": "ended", "cause": "cancelled", "code": None})
        return bool(found)

    def _path(self, task, kind):
        return self.folder / f"{kind}-{task['job']}-{task['index']}.json"

    def _save(self, task):
        draft = self._path(task, f"draft{os.getpid()}")
        draft.write_text(json.dumps(task))
        draft.replace(self._path(task, "task"))

    def _run(self, task, environment, cwd, log, memory_bytes, seconds, farewells):
        cancelled = self._path(task, "cancel").exists
        while self.has("full") and not cancelled():
            time.sleep(0.05)
        if cancelled():
            return
        self._save({**task, "state": "running"})
        spool = self._path(task, "spool")
        with open(spool, "wb") as output:
            script = self.folder / f"script-{task['job']}"
            process = psutil.Popen(
                ["/bin/bash", script], env=environment, cwd=cwd, stdout=output, stderr=subprocess.STDOUT
            )
        began, cause = time.monotonic(), None
        while not cause and process.poll() is None:
            time.sleep(0.05)
            if cancelled() or not self.folder.exists():
                cause = "cancelled"
            elif self.has("fail-node"):
                cause = "node"
            elif seconds and time.monotonic() - began > seconds:
                cause = "time"
            elif memory_bytes and _resident_bytes(process) > memory_bytes:
                cause = "memory"
        if cause:
            _end(process, gently=cause != "node")
        if cause == "node" and self.has("requeue"):
            (self.folder / "fail-node").unlink()
            self._run(task, environment, cwd, log, memory_bytes, seconds, farewells)
            return
        # As on the real ones, the log appears only at the end.
        Path(log).write_text(spool.read_text() + farewells.get(cause, ""))
        self._save({**task, "state": "ended", "cause": cause, "code": process.wait()})


def _family(process):
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _resident_bytes(process):
    try:
        return sum(member.memory_info().rss for member in _family(process))
    except psutil.Error:
        return 0


def _end(process, gently):
    family = set(_family(process))
    if gently:
        _signal(family, signal.SIGTERM)
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(5)
    # A node that dies takes along what was forked while its processes were being listed.
    frozen = set()
    while found := {member for known in family for member in _family(known)} - frozen:
        _signal(found, signal.SIGSTOP)
        frozen |= found
        family |= found
        while not all(map(_is_still, found)):
            time.sleep(0.005)
    _signal(family, signal.SIGKILL)
    with contextlib.suppress(psutil.TimeoutExpired):
        process.wait(5)


def _signal(members, number):
    for member in members:
        with contextlib.suppress(psutil.Error):
            member.send_signal(number)


def _is_still(process):
    """One that waits for its vfork child shows as in disk sleep."""
    try:
        return process.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING)
    except psutil.Error:
        return True


def run_program(programs, outage):
    """For `python -m ... FOLDER PROGRAM ARGUMENT...`."""
    folder, program, *arguments = sys.argv[1:]
    queue = Queue(folder)
    try:
        if queue.has("down"):
            raise Refused(outage.format(program=program))
        programs[program](queue, arguments)
    except Refused as error:
        sys.exit(str(error))
