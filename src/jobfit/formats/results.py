"""The JSON that a job writes to $JOBFIT_RESULT, or that its function returned.

Where JSON cannot hold what a `--call` returned, a NUL and two pickles follow it: see `api/values.py`.
"""

import json
from typing import Any

from jobfit.model.plan import FOLDER
from jobfit.system.nfs import fresh

_MOST_BYTES = 1 << 20


def result_path(record: str, workspace: str | None, step: int) -> str:
    """Returns where a step writes its result: in its workspace if any, so that a skipped job still has it."""
    return f"{workspace}/{FOLDER}/result.{step + 1}.json" if workspace else f"{record}.result"


def read_result(path: str) -> tuple[Any, str | None] | None:
    """Returns the value, and why it could not be read. None means that nothing was written."""
    try:
        with open(fresh(path), "rb") as file:
            data = file.read(_MOST_BYTES + 2).partition(b"\0\x80")[0]
        if len(data) > _MOST_BYTES:
            return None, "the result is past the limit of 1 MiB"
        return json.loads(data, parse_constant=lambda word: str(float(word))), None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError):
        return None, "the result is not JSON"
