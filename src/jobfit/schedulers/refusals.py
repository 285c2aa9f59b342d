"""Judges a submission that a scheduler did not plainly accept, for steps, pilots and the worker's job alike.

Each adapter gives patterns for its scheduler's words. By them, the array was refused for good, for the time
being, or for a limit. Or else it may have been accepted after all, and has to be looked for by its token.
Words that match no pattern may be a site's own rule or a passing fault, so they are worth a few more tries.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Literal

from jobfit.model.errors import InputError, UnavailableError
from jobfit.schedulers.adapter import Adapter
from jobfit.schedulers.arrays import JobArray, NoAnswer
from jobfit.schedulers.runner import Reply

Kind = Literal["final", "down", "limit", "unknown"]


class Refusal(UnavailableError):
    """The scheduler did not take an array."""

    def __init__(self, message: str, kind: Kind, fewer_tasks: int = 0) -> None:
        super().__init__(message)
        self.kind = kind
        """`down` passes with time; `limit` passes with time or with fewer tasks."""
        self.fewer_tasks = fewer_tasks
        """Unless this is 0, an array of so many tasks is worth trying at once."""


def judge_reply(adapter: Adapter, reply: Reply, array: JobArray) -> Refusal | NoAnswer:
    """Returns the error to raise when the submit program failed, or gave no id."""
    has_id = re.search(adapter.accepted, reply.stdout, re.M)
    if has_id or not reply.code or re.search(adapter.maybe_accepted, reply.words, re.I):
        return NoAnswer(reply.words)
    if re.search(adapter.limit, reply.words, re.I):
        return Refusal(reply.words, "limit", array.tasks // 2)
    if re.search(adapter.down, reply.words, re.I):
        return Refusal(reply.words, "down")
    return Refusal(reply.words, "final" if re.search(adapter.final, reply.words, re.I) else "unknown")


@contextlib.contextmanager
def preparing(array: JobArray) -> Iterator[None]:
    """Turns a failure to write an array's files into a refusal, which is final if a template is at fault."""
    try:
        yield
    except InputError as error:
        raise Refusal(str(error), "final") from None
    except OSError as error:
        raise Refusal(f"cannot write in {array.folder}: {error.strerror}", "down") from None
