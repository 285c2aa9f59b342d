"""Tells whether a process is inside a batch scheduler's job, and which."""

import os
import re
from collections.abc import Mapping

_MARKERS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR", "_CONDOR_JOB_AD")


def allocation_id(environment: Mapping[str, str]) -> str | None:
    """Returns an id of the scheduler's job that sets these variables, or None outside one."""
    if not (name := next(filter(environment.get, _MARKERS), None)):
        return None
    text = environment[name]
    if name == "LSB_JOBID":
        text += f"-{environment.get('LSB_JOBINDEX', 0)}"
    # Grid Engine and HTCondor name a folder after the job, or after its starter.
    text = os.path.basename(os.path.dirname(text) if name == "_CONDOR_JOB_AD" else text)
    return "-".join(re.findall(r"\d+", text)) or "0"
