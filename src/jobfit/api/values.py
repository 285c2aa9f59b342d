"""Reads back what a `--call` returned, where JSON could not hold it.

A NUL then follows the JSON in the result's file, and two pickles follow that. The first holds the folder of
the function's module, and why the value could not be kept, or None. The second is the value.
"""

import os
import pickle
import sys
from typing import Any

from jobfit.api.jobs import JobError
from jobfit.command.call_runner import MOST_RESULT_BYTES
from jobfit.system.nfs import fresh


def whole_value(job_id: int, path: str, shown: Any) -> Any:
    """Returns the value in a result's file. `shown` is its JSON, which is all there is of most values."""
    with open(fresh(path), "rb") as file:
        if not file.seek(file.read(MOST_RESULT_BYTES + 1).find(b"\0") + 1):
            return shown
        if os.fstat(file.fileno()).st_uid != os.geteuid():  # Unpickling a file runs its author's code.
            raise JobError(f"job {job_id}: {path} belongs to another user.", job_id, "done")
        folder, problem = pickle.load(file)
        if problem:
            raise JobError(f"job {job_id}: {problem}.", job_id, "done")
        sys.path.append(folder)  # The value's class may be of the function's own module.
        try:
            return pickle.load(file)
        except Exception as error:
            raise JobError(
                f"the value of job {job_id} cannot be loaded here ({type(error).__name__}: {error}). "
                "Use the Python that ran it, or take the JSON in the job's `result`.",
                job_id,
                "done",
            ) from error
        finally:
            sys.path.pop(-1 - sys.path[::-1].index(folder))
