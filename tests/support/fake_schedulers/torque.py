"""Torque. With the switch `data-limit`, it limits each process as the real one does."""

import os
from pathlib import Path

from support.fake_schedulers import pbs
from support.fake_schedulers.engine import Refused, run_program

EXIT_STATUS = {"memory": -10, "time": -11, "node": -4, "cancelled": 271}
SOMEONE_ELSES = "<Job><Job_Id>0.head</Job_Id><Job_Name>R&D</Job_Name><job_state>R</job_state></Job>"


def qsub(queue, arguments):
    script = Path(*arguments).read_text()
    options, requests = pbs.read_directives(script, "A:j:l:m:nN:o:q:r:S:t:W:")
    if len(options["-N"]) > 15:
        raise Refused("qsub: illegal -N value")
    indexes = [None]
    if "-t" in options:
        first, last = map(int, options["-t"].split("-"))
        indexes = range(first, last + 1)
    if queue.is_over_limit(len(indexes)):
        raise Refused("qsub: Maximum number of jobs already in queue for user")

    def start(job, index):
        log = os.path.abspath(options["-o"]) + ("" if index is None else f"-{index}")
        return pbs.job_environment(job, index, "PBS_ARRAYID"), os.environ["HOME"], log

    limits = pbs.size_bytes(requests.get("mem")), pbs.seconds(requests.get("walltime"))
    if limits[0] and queue.has("data-limit"):  # Torque makes `mem` each process's limit on data too.
        script = script.replace("\n", f"\nulimit -d {limits[0] >> 10}\n", 1)
    job = queue.submit(options["-N"], indexes, script, start, *limits, pbs.FAREWELLS)
    print(pbs.task_id(job, "" if "-t" in options else None))


def qstat(queue, arguments):
    if sorted(arguments[:3]) != ["-f", "-t", "-x"]:
        raise Refused("usage: qstat")
    jobs = [SOMEONE_ELSES]
    for task in queue.tasks() if queue.is_at("".join(arguments[3:]).removeprefix("@")) else ():
        fields = {
            "Job_Id": pbs.task_id(task["job"], task["index"]),
            "Job_Name": task["name"] + ("" if task["index"] is None else f"-{task['index']}"),
            "job_state": {"pending": "Q", "running": "R", "ended": "C"}[task["state"]],
            "Variable_List": "PBS_O_WORKDIR=/home/R&D",
            "comment": pbs.WAITING if queue.has("full") else None,
            "exit_status": EXIT_STATUS.get(task.get("cause"), task.get("code")),
        }
        text = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items() if value is not None)
        jobs.append(f"<Job>{text}</Job>")
    print(f'<?xml version="1.0"?>\n<Data>{"".join(jobs)}</Data>')


if __name__ == "__main__":
    run_program({"qsub": qsub, "qstat": qstat, "qdel": pbs.qdel}, pbs.OUTAGE)
