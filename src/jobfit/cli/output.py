"""Data goes to standard output, and messages to standard error."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from jobfit.model.secrets import mask
from jobfit.model.text import printable


def say(message: str) -> None:
    print(f"jobfit: {printable(mask(message))}", file=sys.stderr, flush=True)


def print_json(document: Mapping[str, Any], jobs: Iterable[Mapping[str, Any]] | None = None) -> None:
    """The jobs are written as they come, one a line, so that a million take no memory."""
    if jobs is None:
        print(json.dumps(document))
        return
    sys.stdout.write(json.dumps({**document, "jobs": []})[:-2])
    for index, job in enumerate(jobs):
        sys.stdout.write((",\n" if index else "\n") + json.dumps(job))
    sys.stdout.write("]}\n")


def describe_counts(counts: Mapping[Any, int]) -> str:
    from jobfit.model.states import STATES

    return ", ".join(f"{counts[state]:,} {state}" for state in STATES if counts.get(state)) or "no jobs"
