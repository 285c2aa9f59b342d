"""HTCondor."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from jobfit.schedulers.adapter import Adapter, Option
from jobfit.schedulers.arrays import TOKEN_PREFIX, ArrayTask, Cause, JobArray, TaskState
from jobfit.schedulers.runner import Runner

_IDLE, _REMOVED, _COMPLETED, _HELD = 1, 3, 4, 5
_HELD_ON_PURPOSE = (1, 15, 16)  # by condor_hold, at submission, or while input is spooled
_HOLD_CAUSES: Mapping[int, Cause] = {34: "memory", 46: "time", 47: "time"}
_ATTRIBUTES = (
    "ClusterId,ProcId,JobBatchName,JobStatus,NumJobStarts,HoldReason,HoldReasonCode,RemoveReason,"
    "LastRejMatchReason"
)


class HTCondor(Adapter):
    template = "htcondor.j2"
    submit_file = "job.sub"
    directive_prefix = ""
    submit_program = "condor_submit"
    submit_arguments = ("-terse",)
    cancel_program = "condor_rm"
    index_variable = "JOBFIT_TASK"
    spans_nodes = False
    logs_causes = False
    bad_in_folder = ("$$(",)
    queue_option = 'My.JobfitQueue = "{}"'
    account_option = "accounting_group = {}"
    reserved = ("queue", "executable", "arguments", "environment", "batch_name", "my.jobbatchname")
    accepted = r"^(\d+)\.\d+ - \d+\.\d+"
    maybe_accepted = "timed out|Failed to commit job submission into the queue.\\s*$"
    down = "Failed to connect|Can't find address of|Unable to locate local daemon"
    limit = "MAX_JOBS_(?:PER_OWNER|PER_SUBMISSION|SUBMITTED)"
    final = "Parse error|on Line \\d+|SUBMIT_REQUIREMENT|is invalid|not allowed"
    # A site's own policy holds or removes jobs under one code for everything, so its words decide.
    causes: ClassVar[Mapping[Cause, str]] = {
        "memory": "memory",
        "time": r"wall ?(?:clock)? ?time|run ?time|duration|time limit",
    }

    def options(self, words: Sequence[str]) -> Iterator[Option]:
        if line := re.fullmatch(r"(\+?[\w.]+) ?=? ?(.*)", " ".join(words)):
            yield Option(line[1].lower().replace("+", "my."), line[2], tuple(words))

    def task_id(self, job_id: str, position: int, count: int) -> str:
        return self.array_task_id(job_id, position)

    def queue(self, run: Runner, server: str) -> Iterable[ArrayTask]:
        ours = f'regexp("{TOKEN_PREFIX}", JobBatchName)'
        reply = run("condor_q", "-constraint", ours, "-json", "-attributes", _ATTRIBUTES)
        return self._tasks(reply.checked())

    def history(
        self, run: Runner, server: str, names: Mapping[str, JobArray], age_s: int
    ) -> Iterable[ArrayTask]:
        listed = ",".join(names)
        ours = ("-constraint", f'stringListMember(JobBatchName, "{listed}")')
        recent = ("-since", f"EnteredCurrentStatus < time() - {age_s}")
        return self._tasks(
            run("condor_history", *ours, *recent, "-json", "-attributes", _ATTRIBUTES).checked()
        )

    def _tasks(self, text: str) -> Iterator[ArrayTask]:
        for ad in json.loads(text.strip() or "[]"):
            task_id = self.array_task_id(ad["ClusterId"], ad["ProcId"])
            yield ArrayTask(ad.get("JobBatchName", ""), ad["ProcId"], task_id, *self._status(ad))

    def _status(self, ad: Mapping[str, Any]) -> tuple[TaskState, str, Cause | None]:
        status = ad["JobStatus"]
        if status == _IDLE and ad.get("NumJobStarts"):
            return "stuck", "evicted from its node", "node"
        if status == _IDLE:
            return "pending", ad.get("LastRejMatchReason", "").strip(), None
        if status == _COMPLETED:
            return "ended", "", None
        if status == _REMOVED:
            reason = ad.get("RemoveReason", "removed")
            return "ended", reason, self.cause_in(reason) or "cancelled"
        if status == _HELD:
            reason, code = ad.get("HoldReason", "held"), ad.get("HoldReasonCode", 0)
            if code in _HELD_ON_PURPOSE:
                return "held", reason, None
            # Any other hold quotes paths, which may hold any word.
            by_policy = self.cause_in(reason) if code in (3, 21, 26) else "start"
            return "stuck", reason, _HOLD_CAUSES.get(code, by_policy)
        return "running", "", None
