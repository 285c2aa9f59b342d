"""Grid Engine: Sun's, Son of Grid Engine, and Univa's or Altair's."""

import re
from collections.abc import Iterable, Iterator, Mapping
from xml.etree import ElementTree

from jobfit.schedulers.adapter import Adapter, expand_indexes, user_name
from jobfit.schedulers.arrays import TOKEN_PREFIX, ArrayTask, Cause, JobArray, NoAnswer, TaskState, token_in
from jobfit.schedulers.runner import Runner, one_line

_MAX_EXPLAINED = 100
_OVER_A_LIMIT = 37
# Any other code is a failure to start. 24 and 25 move a job elsewhere, and 100 is a death by any signal.
# Univa's manual does not list its codes for limits; they are from its users' reports.
_FAILURES: Mapping[int, Cause | None] = {
    **dict.fromkeys((0, 100), None),
    **dict.fromkeys((24, 25), "node"),
    **dict.fromkeys((46, 52), "memory"),
    44: "time",
}


class GridEngine(Adapter):
    template = "sge.j2"
    directive_prefix = "#$"
    submit_program = "qsub"
    submit_arguments = ("-terse",)
    cancel_program = "qdel"
    index_variable = "SGE_TASK_ID"
    first_index = 1
    bad_in_folder = ("$",)
    account_option = "-P {}"
    reserved = ("-N", "-t", "-b", "-sync", "-verify", "-C")
    adding_up = ("-v", "-ac", "-dc", "-hold_jid", "-hard", "-soft")
    listing_values = ("-l",)
    accepted = r"^(\d+)(?:\.\d+-\d+:\d+)?$"
    maybe_accepted = "timeout|timed out|failed receiving gdi request"
    down = "unable to (?:contact|send message to) qmaster|commlib error"
    limit = r"jobs are allowed per (?:user|cluster)|more than \d+ tasks"
    final = "job (?:was )?rejected|unknown (?:queue|resource|option)|does not exist|invalid option"

    def queue(self, run: Runner, server: str) -> Iterable[ArrayTask]:
        listing = ElementTree.fromstring(run("qstat", "-xml", "-g", "d", "-u", user_name()).checked())
        if listing.tag != "job_info":
            raise NoAnswer(f"qstat: {one_line(' '.join(listing.itertext()))}")
        tasks = [task for job in listing.iter("job_list") for task in _queued(job) if token_in(task.token)]
        unexplained = sorted(
            (task for task in tasks if task.state in ("stuck", "pending")), key=lambda t: t.state != "stuck"
        )
        job_ids = list(dict.fromkeys(_job_id(task) for task in unexplained))[:_MAX_EXPLAINED]
        reasons = _reasons(run("qstat", "-j", ",".join(job_ids)).stdout) if job_ids else {}
        return [task._replace(reason=reasons.get((_job_id(task), task.state), task.reason)) for task in tasks]

    def history(
        self, run: Runner, server: str, names: Mapping[str, JobArray], age_s: int
    ) -> Iterable[ArrayTask]:
        days = str(age_s // 86400 + 1)
        # It fails alike for no match and for no accounting file, and either way there is nothing to learn.
        report = run("qacct", "-o", user_name(), "-d", days, "-j", f"*{TOKEN_PREFIX}*").stdout
        for block in re.split(r"^=+$", report, flags=re.M):
            record = dict(re.findall(r"^(\w+) +(.*?) *$", block, re.M))
            if record.get("jobname") in names:
                yield _accounted(record, names[record["jobname"]].size.time_s)


def _job_id(task: ArrayTask) -> str:
    return task.id.partition(".")[0]


def _queued(job: ElementTree.Element) -> Iterator[ArrayTask]:
    job_id, letters = job.findtext("JB_job_number", ""), job.findtext("state", "")
    state: TaskState = "running"
    cause: Cause | None = None
    if "E" in letters:
        state, cause = "stuck", "start"
    elif "R" in letters and "q" in letters:
        state, cause = "stuck", "node"
    elif "q" in letters:
        state = "held" if "h" in letters else "pending"
    reason = "" if letters in ("r", "t", "qw") else f"state {letters}"
    indexes = job.findtext("tasks")
    for index in expand_indexes(indexes or "1"):
        task_id = f"{job_id}.{index}" if indexes else job_id
        yield ArrayTask(job.findtext("JB_name", ""), index - 1, task_id, state, reason, cause)


def _reasons(report: str) -> dict[tuple[str, TaskState], str]:
    """Reads from `qstat -j` why each job is in error, and why it waits."""
    reasons: dict[tuple[str, TaskState], str] = {}
    for block in re.split(r"^=+$", report, flags=re.M):
        if not (job := re.search(r"^job_number: +(\d+)", block, re.M)):
            continue
        if error := re.search(r"^error reason +\d+: +(.*)", block, re.M):
            reasons[job[1], "stuck"] = one_line(error[1])
        # There is a line for each queue that cannot take it.
        if wait := re.search(r"^scheduling info: +([^(\s].*(?:\n +\S.*){0,3})", block, re.M):
            reasons[job[1], "pending"] = "; ".join(map(one_line, wait[1].split("\n")))
    return reasons


def _accounted(record: Mapping[str, str], time_s: float | None) -> ArrayTask:
    failed = int(record["failed"].split()[0])
    cause = _FAILURES.get(failed, "start")
    if failed == _OVER_A_LIMIT:
        # One code stands for every limit.
        ran_s = float(record["ru_wallclock"].rstrip("s"))
        cause = "time" if time_s and ran_s >= time_s - 1 else "memory"
    index = record["taskid"]
    task_id = f"{record['jobnumber']}.{index}" if index.isdigit() else record["jobnumber"]
    reason = f"failed {one_line(record['failed'])}" if failed else ""
    return ArrayTask(
        record["jobname"], int(index) - 1 if index.isdigit() else 0, task_id, "ended", reason, cause
    )
