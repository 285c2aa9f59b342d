"""LSF 10.1."""

import fnmatch
import json
import os
import re
import shlex
import sys

from support.fake_schedulers.engine import Refused, run_program

REASONS = {
    "memory": "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
    "time": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
    "node": "TERM_PREEMPT: job killed after preemption",
    "cancelled": "TERM_OWNER: job killed by owner",
}
WAITING = "Job slot limit reached: 4 hosts;"


def _directives(script):
    """They count anywhere in the script."""
    words = iter(word for line in re.findall(r"^#BSUB(.*)", script, re.M) for word in shlex.split(line))
    options = {}
    for word in words:
        if word not in ("-rn", "-x", "-J", "-o", "-n", "-R", "-M", "-W", "-gpu", "-q", "-P", "-G"):
            raise Refused(f"bsub: illegal option -- {word}")
        options[word] = word in ("-rn", "-x") or next(words)
    return options


def bsub(queue, arguments):
    if arguments:
        raise Refused("bsub: the directives of a script that is named as an argument are not read")
    script = sys.stdin.read()
    options = _directives(script)
    if "-M" in options and "select[mem>" not in script:
        raise Refused("Request aborted by esub: memory needs select[mem>N]. Job not submitted.")
    if options.get("-q", "normal") not in ("normal", "long"):
        raise Refused(f"{options['-q']}: No such queue. Job not submitted.")
    name, first, last = re.fullmatch(r"([\w.-]+)(?:\[(\d+)-(\d+)\])?", options["-J"]).groups()
    if first == "0":
        raise Refused("Bad job name. Job not submitted.")
    indexes = range(int(first), int(last) + 1) if first else [None]
    if queue.is_over_limit(len(indexes)):
        raise Refused("User <me>: Pending job threshold reached. Job not submitted.")

    def start(job, index):
        environment = {**os.environ, "LSB_JOBID": str(job), "LSB_JOBINDEX": str(index or 0)}
        return environment, os.getcwd(), os.path.abspath(options["-o"].replace("%I", str(index or 0)))

    # Without a unit the number is in KB, and then no job survives.
    limit = options.get("-M", "0")
    memory_bytes = int(limit[:-2]) << 20 if limit.endswith("MB") else int(limit) << 10
    farewells = {cause: f"\n{reason}.\nExited with exit code 130.\n" for cause, reason in REASONS.items()}
    job = queue.submit(name, indexes, script, start, memory_bytes, int(options.get("-W", 0)) * 60, farewells)
    print(f"Job <{job}> is submitted to default queue <normal>.")


def bjobs(queue, arguments):
    pattern, fields = (arguments[arguments.index(option) + 1] for option in ("-J", "-o"))
    records = []
    for task in queue.tasks():
        if fnmatch.fnmatch(task["name"], pattern) and ("-a" in arguments or task["state"] != "ended"):
            ended = "DONE" if task.get("code") == 0 and not task.get("cause") else "EXIT"
            record = {
                "jobid": str(task["job"]),
                "jobindex": str(task["index"] or 0),
                "stat": {"pending": "PEND", "running": "RUN", "ended": ended}[task["state"]],
                "job_name": task["name"] + (f"[{task['index']}]" if task["index"] else ""),
                "pend_reason": WAITING if task["state"] == "pending" and queue.has("full") else "",
                "exit_reason": REASONS.get(task.get("cause"), ""),
            }
            records.append({field.upper(): record[field] for field in fields.split()})
    if not records:
        raise Refused(f"Job <{pattern}> is not found")
    print(json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}, indent=2))


def bkill(queue, arguments):
    for argument in arguments:
        job, index = re.fullmatch(r"([1-9]\d*)(?:\[(\d+)\])?", argument).groups()
        if queue.cancel(int(job), index and int(index)):
            print(f"Job <{argument}> is being terminated")


if __name__ == "__main__":
    run_program({"bsub": bsub, "bjobs": bjobs, "bkill": bkill}, "LSF is down. Please wait ...")
