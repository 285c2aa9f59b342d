"""OpenPBS, and what Torque shares with it."""

import getopt
import os
import re
import shlex
import textwrap
from pathlib import Path

from support.fake_schedulers.engine import Refused, run_program

OUTAGE = "Connection refused\n{program}: cannot connect to server head (errno=111)"
FAREWELLS = {
    "memory": "=>> PBS: job killed: mem 310000kb exceeded limit 262144kb\n",
    "time": "=>> PBS: job killed: walltime 10 exceeded limit 1\n",
}
WAITING = "Not Running: Insufficient amount of resource: ncpus"
EXIT_STATUS = {"memory": -27, "time": -29, "node": -20, "cancelled": 271}


def read_directives(script, letters):
    """The options, and what the -l options ask for. Directives end at the first command."""
    words = []
    for line in script.splitlines():
        if line.startswith("#PBS"):
            words += shlex.split(line)[1:]
        elif line.strip() and not line.startswith("#"):
            break
    try:
        options, operands = getopt.getopt(words, letters)
    except getopt.GetoptError as error:
        raise Refused(f"qsub: directive error: {error}") from None
    if operands:
        raise Refused(f"qsub: directive error: {operands[0]}")
    if dict(options).get("-q", "workq").partition("@")[0] not in ("workq", "long"):
        raise Refused("qsub: Unknown queue")
    requests = [item for option, value in options if option == "-l" for item in value.split(",")]
    return dict(options), dict(item.split("=", 1) for item in requests)


def size_bytes(text):
    if text and not re.fullmatch(r"\d+mb", text):
        raise Refused("qsub: Illegal attribute or resource value")
    return text and int(text[:-2]) << 20


def seconds(walltime):
    return walltime and sum(int(part) * 60**n for n, part in enumerate(reversed(walltime.split(":"))))


def task_id(job, index):
    return f"{job}.head" if index is None else f"{job}[{index}].head"


def job_environment(job, index, index_variable):
    environment = {"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"], "PBS_JOBID": task_id(job, index)}
    return environment if index is None else {**environment, index_variable: str(index)}


def qsub(queue, arguments):
    script = Path(*arguments).read_text()
    options, requests = read_directives(script, "A:J:j:l:m:N:o:q:r:S:W:")
    chunk = dict(item.split("=") for item in requests["select"].split(":")[1:])
    indexes = [None]
    if "-J" in options:
        first, last = map(int, options["-J"].split("-"))
        if first >= last:
            raise Refused("qsub: illegal -J value")
        if options.get("-r") == "n":
            raise Refused("qsub: cannot submit non-rerunable Array Job")
        indexes = range(first, last + 1)
    if queue.has(f"closed-{options.get('-q')}"):
        raise Refused("qsub: Queue is not enabled")
    if queue.exceeds("max-time", seconds(requests.get("walltime"))):
        raise Refused("qsub: Job violates queue and/or server resource limits")
    if queue.is_over_limit(len(indexes), options.get("-q")):
        raise Refused("qsub: would exceed queue generic's per-user limit")

    def start(job, index):
        log = os.path.abspath(options["-o"].replace("^array_index^", str(index)))
        return job_environment(job, index, "PBS_ARRAY_INDEX"), os.environ["HOME"], log

    limits = size_bytes(chunk.get("mem")), seconds(requests.get("walltime"))
    job = queue.submit(options["-N"], indexes, script, start, *limits, FAREWELLS)
    print(task_id(job, "" if "-J" in options else None))


def _visible(queue, options):
    if "-x" in options and queue.has("forgetful"):
        raise Refused("qselect: PBS is not configured to maintain job history")
    tasks = queue.tasks() if queue.is_at(options.get("-q", "").removeprefix("@")) else []
    unfinished = {task["job"] for task in tasks if task["state"] != "ended"}
    return [task for task in tasks if "-x" in options or task["job"] in unfinished]


def _job_id(task):
    return task_id(task["job"], None if task["index"] is None else "")


def qselect(queue, arguments):
    options = dict(getopt.getopt(arguments, "xu:N:q:")[0])
    named = [task for task in _visible(queue, options) if options.get("-N", task["name"]) == task["name"]]
    for job_id in dict.fromkeys(map(_job_id, named)):
        print(job_id)


def _describe(job_id, **attributes):
    print(f"Job Id: {job_id}")
    for name, value in attributes.items():
        if value is not None:
            print("\n\t".join(textwrap.wrap(f"    {name} = {value}", 50, drop_whitespace=False)))
    print()


def qstat(queue, arguments):
    options, job_ids = getopt.getopt(arguments, "Eftx")
    if len(job_ids) > 1 and "-E" not in dict(options):
        raise Refused("qstat: this would open a connection for each id")
    complaints = []
    for job_id, _, server in (each.partition("@") for each in job_ids):
        visible = _visible(queue, {**dict(options), "-q": server})
        tasks = [task for task in visible if _job_id(task) == job_id]
        comment = WAITING if queue.has("full") else None
        if not tasks:
            complaints.append(
                f"qstat: {job_id} Job has finished, use -x or -H to obtain historical information"
            )
        elif "[]" in job_id:
            _describe(job_id, Job_Name=tasks[0]["name"], job_state="B", comment=comment)
            comment = None
        for task in tasks:
            letter = {"pending": "Q", "running": "R", "ended": "X" if "[]" in job_id else "F"}[task["state"]]
            status = EXIT_STATUS.get(task.get("cause"), task.get("code"))
            own_id = task_id(task["job"], task["index"])
            _describe(own_id, Job_Name=task["name"], job_state=letter, comment=comment, Exit_status=status)
    if complaints:
        raise Refused("\n".join(complaints))


def qdel(queue, arguments):
    for argument in arguments:
        job, index, server = re.fullmatch(r"(\d+)(?:\[(\d*)\])?\.head(?:@(.+))?", argument).groups()
        if queue.is_at(server):
            queue.cancel(int(job), int(index) if index else None)


if __name__ == "__main__":
    run_program({"qsub": qsub, "qselect": qselect, "qstat": qstat, "qdel": qdel}, OUTAGE)
