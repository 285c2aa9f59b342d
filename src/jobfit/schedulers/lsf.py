"""IBM Spectrum LSF, from 10.1 Fix Pack 2, which added JSON."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import ClassVar

from jobfit.schedulers.adapter import Adapter
from jobfit.schedulers.arrays import TOKEN_PREFIX, ArrayTask, Cause, JobArray, NoAnswer, TaskState
from jobfit.schedulers.runner import Reply, Runner, one_line

# UNKWN and ZOMBI count as running: the host can't be reached, and the job may well go on there.
_STATES: Mapping[str, TaskState] = {
    "PEND": "pending",
    "WAIT": "pending",
    "PROV": "pending",
    "PSUSP": "held",
    "DONE": "ended",
    "EXIT": "ended",
}
_NONE_FOUND = r"is not found|No (?:\w+ )?job found"


class Lsf(Adapter):
    template = "lsf.j2"
    directive_prefix = "#BSUB"
    submit_program = "bsub"
    cancel_program = "bkill"
    index_variable = "LSB_JOBINDEX"
    first_index = 1
    bad_in_folder = ("%J", "%I")
    account_option = "-P {}"
    reserved = ("-J", "-I", "-Is", "-Ip", "-K")
    accepted = r"^Job <([1-9]\d*)> is submitted"
    down = "LSF is down|daemon not responding|Cannot connect to LSF|queue has been closed|Connection reset"
    limit = "Pending job threshold reached|Job array index too large"
    final = "No such queue|Cannot exceed queue|cannot use the queue|Bad (?:resource|argument)|illegal option"
    causes: ClassVar[Mapping[Cause, str]] = {
        "memory": r"TERM_(?:MEMLIMIT|SWAP)\b",
        "time": r"TERM_RUNLIMIT\b",
        "node": r"TERM_(?:PREEMPT|ZOMBIE|REMOVE_HUNG_JOB|LOAD|WINDOW)\b",
        "cancelled": r"TERM_(?:FORCE_)?(?:OWNER|ADMIN)\b",
        "start": r"TERM_(?:CWD_NOTEXIST|PRE_EXEC_FAIL)\b",
    }

    def submit(self, run: Runner, array: JobArray) -> Reply:
        folder = array.folder
        # Directives count only in a script that comes on standard input.
        return run(self.submit_program, cwd=folder, stdin=os.path.join(folder, self.submit_file))

    def option_name(self, flag: str, value: str) -> str | None:
        if flag == "-R":
            # Requirements add up, but a job can be spread over hosts in only one way.
            return "-R span" if re.fullmatch(r"span\[[^]]*\]", value) else None
        return flag or None

    def array_task_id(self, job_id: str, index: int) -> str:
        return f"{job_id}[{index}]"

    def queue(self, run: Runner, server: str) -> Iterable[ArrayTask]:
        fields = "jobid jobindex stat job_name pend_reason exit_reason"
        reply = run("bjobs", "-a", "-J", f"*{TOKEN_PREFIX}*", "-o", fields, "-json")
        if "{" not in reply.stdout:
            if re.search(_NONE_FOUND, reply.words):
                return
            raise NoAnswer(reply.words)
        for job in json.loads(reply.stdout[reply.stdout.index("{") :])["RECORDS"]:
            if "ERROR" in job:
                if re.search(_NONE_FOUND, job["ERROR"]):
                    continue
                raise NoAnswer(f"bjobs: {one_line(job['ERROR'])}")
            index = int(job["JOBINDEX"] or 0)
            state = _STATES.get(job["STAT"], "running")
            if state == "running":
                reason = "" if job["STAT"] == "RUN" else job["STAT"]
            else:
                reason = one_line(job["EXIT_REASON" if state == "ended" else "PEND_REASON"]).rstrip(";")
            task_id = self.array_task_id(job["JOBID"], index) if index else job["JOBID"]
            name = job["JOB_NAME"].partition("[")[0]
            yield ArrayTask(name, max(index - 1, 0), task_id, state, reason, self.cause_in(reason))
