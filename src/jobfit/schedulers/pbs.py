"""The two dialects of PBS: PBS Professional with OpenPBS, and Torque."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar
from xml.etree import ElementTree

from jobfit.schedulers.adapter import Adapter, user_name
from jobfit.schedulers.arrays import ArrayTask, Cause, JobArray, NoAnswer, TaskState
from jobfit.schedulers.runner import Reply, Runner, one_line

_STATES: Mapping[str, TaskState] = {
    **dict.fromkeys("QWTM", "pending"),
    **dict.fromkeys("CFX", "ended"),
    "H": "held",
}
_TERMINATED = "91"  # This is the substate in which qdel leaves a job on PBS.
_ENDED_BY_SIGTERM = "271"


class _PbsFamily(Adapter):
    directive_prefix = "#PBS"
    submit_program = "qsub"
    cancel_program = "qdel"
    bad_in_folder = (":",)
    account_option = "-A {}"
    reserved = ("-N", "-J", "-t", "-I", "-C", "-z", "-W block")
    listing_values = ("-l", "-W")
    flag_pattern = "-[A-Za-z]"
    server_mark = "@"
    accepted = r"^(\d+(?:\[\])?(?:\.\S+)?)$"
    maybe_accepted = "timed out|End of File|Premature end of message"
    down = (
        "cannot connect to server|Connection refused|Communication failure|Queue is not enabled"
        "|server (?:is )?(?:busy|shutting down)|too busy"
    )
    limit = "would exceed|Maximum number of jobs|array.*(?:exceeds|too large)"
    final = "Unknown (?:queue|resource)|Illegal|directive error|resource limits|Job rejected|Bad UID"
    causes: ClassVar[Mapping[Cause, str]] = {
        "memory": "job killed: p?v?mem|cgroup mem(?:ory|sw)? limit exceeded",
        "time": "job killed: walltime",
    }
    exit_causes: ClassVar[Mapping[int, Cause]]
    """The server's own codes are negative. One that is not listed is a failure to start."""

    def array_task_id(self, job_id: str, index: int) -> str:
        return job_id.replace("[]", f"[{index}]")

    def servers(self, options: Mapping[str | None, str], environment: Mapping[str, str]) -> list[str]:
        return options.get("-q", "").split("@")[1:2]

    def task(
        self, task_id: str, name: str, letter: str, comment: str, status: str | None, was_deleted: bool
    ) -> Iterator[ArrayTask]:
        """Yields the task that one entry describes, or nothing for an array's own entry."""
        if "[]" in task_id:
            return
        index = re.search(r"\[(\d+)\]", task_id)
        state = _STATES.get(letter, "running")
        cause: Cause | None = None
        if state == "ended" and status and int(status) < 0:
            cause = self.exit_causes.get(int(status), "start")
        elif state == "ended" and was_deleted:
            cause = "cancelled"
        if state == "held" and "too many failed attempts" in comment:
            state, cause = "stuck", "start"
        if state == "ended" and status:
            comment = f"{'deleted, with ' * (cause == 'cancelled')}exit status {status}"
        reason = "" if state == "running" else one_line(comment)
        yield ArrayTask(name, int(index[1]) if index else 0, task_id, state, reason, cause)


class Pbs(_PbsFamily):
    template = "pbs.j2"
    index_variable = "PBS_ARRAY_INDEX"
    exit_causes: ClassVar[Mapping[int, Cause]] = {
        **dict.fromkeys((-26, -27), "memory"),
        **dict.fromkeys((-3, -4, -11, -14, -20), "node"),
        -29: "time",
    }

    def queue(self, run: Runner, server: str) -> Iterable[ArrayTask]:
        return self._describe(run, server, _select(run, server, "-u", user_name()).checked().split())

    def history(
        self, run: Runner, server: str, names: Mapping[str, JobArray], age_s: int
    ) -> Iterable[ArrayTask]:
        job_ids = []
        for name in names:
            reply = _select(run, server, "-x", "-N", name)
            if "not configured to maintain job history" in reply.stderr:
                return ()
            job_ids += reply.checked().split()
        return self._describe(run, server, job_ids, "-x")

    def _describe(
        self, run: Runner, server: str, job_ids: Sequence[str], *options: str
    ) -> Iterator[ArrayTask]:
        if not job_ids:
            return
        # Not -F json: one odd variable in any of the user's jobs makes that invalid in many versions.
        # Without -E, qstat opens a connection for each id.
        at = f"@{server}" if server else ""
        reply = run("qstat", "-E", "-f", "-t", *options, *(job_id + at for job_id in job_ids))
        complaints = reply.stderr.splitlines()
        if reply.code and not (complaints and all(map(_says_gone, complaints))):
            raise NoAnswer(reply.words)
        waits: dict[str, str] = {}
        for block in re.split(r"^Job Id: ", reply.stdout.replace("\n\t", ""), flags=re.M)[1:]:
            task_id = block.split()[0]
            job = dict(re.findall(r"^    (\S+) = (.*)", block, re.M))
            # Why an array's tasks wait is said once, in its own entry, which comes first.
            array_id = re.sub(r"\[\d+\]", "[]", task_id)
            comment = job.get("comment", "")
            comment = waits.setdefault(array_id, comment) if not comment or array_id == task_id else comment
            status = job.get("Exit_status")
            was_deleted = job.get("substate") == _TERMINATED or status == _ENDED_BY_SIGTERM
            yield from self.task(task_id, job["Job_Name"], job["job_state"], comment, status, was_deleted)


def _select(run: Runner, server: str, *options: str) -> Reply:
    return run("qselect", *(("-q", f"@{server}") if server else ()), *options)


def _says_gone(line: str) -> bool:
    return "Unknown Job Id" in line or "Job has finished" in line


class Torque(_PbsFamily):
    template = "torque.j2"
    index_variable = "PBS_ARRAYID"
    exit_causes: ClassVar[Mapping[int, Cause]] = {-3: "node", -4: "node", -10: "memory", -11: "time"}

    def queue(self, run: Runner, server: str) -> Iterable[ArrayTask]:
        listing = run("qstat", "-f", "-x", "-t", *([f"@{server}"] if server else [])).checked()
        # Job by job, because one user's unescaped variable would spoil the whole document.
        for text in re.findall(r"<Job>.*?</Job>", listing, re.S):
            if not (name := re.search(r"<Job_Name>([\w.-]*jf-[0-9a-f]+)(?:-\d+)?<", text)):
                continue
            job = ElementTree.fromstring(re.sub(r"<Variable_List>.*</Variable_List>", "", text, flags=re.S))
            task_id, letter, comment = (job.findtext(key, "") for key in ("Job_Id", "job_state", "comment"))
            # A job that is deleted before it starts may have no status at all.
            status = job.findtext("exit_status")
            was_deleted = status == _ENDED_BY_SIGTERM or not (status or job.findtext("start_time"))
            yield from self.task(task_id, name[1], letter, comment, status, was_deleted)
