"""What is handed to a scheduler, and what a scheduler says about it. Nothing here knows of jobs or pilots.

A job array, which may have a single task, is named by its token. The token is stored before the
scheduler is called, so that the array can be found whatever happens to that call.
"""

import os
import re
from typing import Literal, NamedTuple

from jobfit.model.errors import UnavailableError

TOKEN_PREFIX = "jf-"
_TOKEN_BYTES = 6  # Torque allows a name 15 characters
_LABEL_CHARS = 32

TaskState = Literal["pending", "held", "running", "stuck", "ended"]
"""`held` waits for a person. `stuck` stays in the queue to no purpose until it is cancelled."""

Cause = Literal["memory", "time", "node", "cancelled", "start"]
"""This is why the scheduler stopped a task. `node` includes preemption; `start` means that it never ran."""


def new_token() -> str:
    return TOKEN_PREFIX + os.urandom(_TOKEN_BYTES).hex()


def is_token(name: str) -> bool:
    return re.fullmatch(rf"{TOKEN_PREFIX}[0-9a-f]{{{2 * _TOKEN_BYTES}}}", name) is not None


def token_in(name: str) -> str:
    """Returns the token that ends a job's name, or nothing if the job is not jobfit's."""
    token = name[-len(TOKEN_PREFIX) - 2 * _TOKEN_BYTES :]
    return token if is_token(token) else ""


class Size(NamedTuple):
    """What each task asks for, on each of its nodes. None leaves it to the scheduler."""

    cpus: int = 1
    memory_bytes: int | None = None
    time_s: float | None = None
    gpus: int = 0
    nodes: int = 1
    scratch_bytes: int | None = None
    whole_node: bool = False
    ranks: int | None = None
    """This many MPI ranks share each node's CPUs evenly."""
    gpu_type: str | None = None
    queue: str | None = None
    """This and the account replace the cluster's."""
    account: str | None = None
    directives: tuple[str, ...] = ()
    """These follow the cluster's, and win over them."""


class JobArray(NamedTuple):
    token: str
    folder: str
    """Nodes can see this folder, which holds the submit file, the environment and the scheduler's logs."""
    size: Size
    command: tuple[str, ...]
    """Each task runs this, with its index from 0 as one more argument."""
    tasks: int = 1
    label: str = ""
    """This says what its tasks are, for people who read the scheduler's lists. It may be any text."""

    @property
    def name(self) -> str:
        """Returns the job's name in the scheduler: the label, in letters that all accept, and the token."""
        label = re.sub(r"[^A-Za-z0-9_.]+", "-", self.label).strip("-_.")[:_LABEL_CHARS].rstrip("-")
        return "-".join(filter(None, ("step" * label[:1].isdigit(), label, self.token)))


class ArrayTask(NamedTuple):
    """One task of an array, as the scheduler reports it."""

    token: str
    position: int
    """This is its index in the array, from 0 on every scheduler."""
    id: str
    """It is in the scheduler's own form, and ends in its server's name if that is not the usual one."""
    state: TaskState
    reason: str = ""
    """It is in the scheduler's own words."""
    cause: Cause | None = None


class NoAnswer(UnavailableError):
    """What the scheduler did or knows is unknown. An array may have been accepted all the same."""
