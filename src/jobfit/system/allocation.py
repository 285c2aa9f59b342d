"""Tells whether a process is inside a batch scheduler's job, and which."""

import os
import re
from collections.abc import Mapping
from typing import Any

from jobfit.system.processes import read_small

_MARKERS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR", "_CONDOR_JOB_AD")


def job_marker(environment: Mapping[str, str]) -> str | None:
    """Names the variable which shows that these were set for a scheduler's job, on whatever host."""
    return next(filter(environment.get, _MARKERS), None)


def allocation_id(environment: Mapping[str, str]) -> str | None:
    """Returns an id of the scheduler's job that this process runs in, or None outside one."""
    if not (name := job_marker(environment)) or is_beside_allocation(environment):
        return None
    text = environment[name]
    if name == "LSB_JOBID":
        text += f"-{environment.get('LSB_JOBINDEX', 0)}"
    elif name == "_CONDOR_JOB_AD":
        text = "-".join(ad_number(text, attribute) for attribute in ("ClusterId", "ProcId"))
    # Grid Engine names a folder after the job.
    return "-".join(re.findall(r"\d+", os.path.basename(text))) or "0"


def is_beside_allocation(environment: Mapping[str, str]) -> bool:
    """Tells whether Slurm's job is on other hosts. The shell of `salloc` stays where it was called."""
    nodes = environment.get("SLURM_JOB_NODELIST") or environment.get("SLURM_NODELIST")
    if not nodes or "SLURMD_NODENAME" in environment:
        return False
    host = os.uname().nodename.partition(".")[0]
    return not any(_holds(group, host) for group in re.findall(r"(?:[^,[]|\[[^]]*])+", nodes))


def _holds(group: str, host: str) -> bool:
    """Tells whether a host is among names like `rack[1-2]n[01-04,07]`."""
    parts = re.split(r"\[(.*?)]", group.partition(".")[0])
    found = re.fullmatch(r"(\d+)".join(map(re.escape, parts[::2])), host)
    return found is not None and all(
        any(int(low) <= int(number) <= int(high or low) for low, high in re.findall(r"(\d+)-?(\d*)", spans))
        for number, spans in zip(found.groups(), parts[1::2], strict=True)
    )


def ad_number(path: str | None, attribute: str) -> str:
    """Reads a whole number from a file in which HTCondor describes a job or its slot."""
    found = path and re.search(rf"^{attribute}\s*=\s*([0-9]+)", os.fsdecode(read_small(path)), re.M)
    return found[1] if found else ""


def detach() -> None:
    """Takes this process out of its parent's group, and its session unless PBS finds the job by that."""
    if "PBS_JOBID" in os.environ:
        os.setpgid(0, 0)
    else:
        os.setsid()


def detached() -> dict[str, Any]:
    """Returns the options with which `subprocess.Popen` does what `detach` does."""
    return {"preexec_fn": detach} if "PBS_JOBID" in os.environ else {"start_new_session": True}
