"""A submit on a cluster's node, which may not open the queue's database.

The node leaves the submission in the inbox of the queue's host and waits. That host's worker runs this
module, which submits it as the node would have, and replies with the batch or the error.
"""

import contextlib
import fcntl
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jobfit.formats.codec import Format
from jobfit.formats.layout import Layout
from jobfit.hosts import inbox
from jobfit.hosts.opening import open_store
from jobfit.model.errors import InputError, JobfitError, UnavailableError
from jobfit.model.limits import MAX_LIST_BYTES
from jobfit.operations.submit.checking import Submission
from jobfit.operations.submit.storing import Submitted, Submitter, last_relayed, submit
from jobfit.operations.worker_jobs import call_workers
from jobfit.queue.batches import batch_from_fields
from jobfit.queue.db.store import Store
from jobfit.queue.worker_lock import wake_worker
from jobfit.schedulers.environment import portable
from jobfit.settings.config import load_config
from jobfit.system.caller import Caller, this_process

_LONGEST_PAUSE_S = 2.0
_SILENT_S = 30.0


class _Sender(NamedTuple):
    environment: dict[str, str]
    umask: int
    attempt: tuple[int, int] | None


class _Note(NamedTuple):
    submission: Submission
    commands: str | None
    """The text of the command file, which is often in a pipe or on the node's own disk."""
    directory: str
    origin: _Sender


class _Reply(NamedTuple):
    batch: Mapping[str, Any] | None
    new: bool
    notices: Sequence[str]
    error: str | None = None
    """Why the submission was refused."""
    exit_code: int = 0


_NOTE, _REPLY = Format("submission", _Note), Format("reply", _Reply)


def relay(
    layout: Layout, host: str, submission: Submission, submitter: Submitter, say: Callable[[str], None]
) -> Submitted:
    """Sends a submission from a node, and waits however long the reply takes: only the host can give ids."""
    request = submission.request
    if "-" in request.row_files or (request.null and not request.lines):
        raise InputError("on a cluster's node, a sheet cannot come from standard input. Write it to a file.")
    caller = submitter.caller
    commands = None if request.commands is None else _read_commands(request.commands, caller)
    sender = _Sender(portable(submitter.environment), caller.umask, submitter.attempt)
    body = _NOTE.to_fields(_Note(submission, commands, caller.path("."), sender))
    name = inbox.post(layout, host, inbox.SUBMIT, body)
    try:
        pause_s, complain_at = 0.05, time.monotonic() + _SILENT_S
        while (reply := inbox.take_reply(layout, host, name)) is None:
            time.sleep(pause_s := min(pause_s * 1.2, _LONGEST_PAUSE_S))
            if time.monotonic() > complain_at:
                say(f"waiting for a worker on {host} to take this; run `jobfit worker` there")
                complain_at = float("inf")
    finally:
        inbox.withdraw(layout, host, name)
    fields, is_new, notices, error, exit_code = _REPLY.from_fields(reply)
    if error is not None:
        raise (InputError if exit_code == InputError.exit_code else UnavailableError)(error)
    return Submitted(batch_from_fields(fields) if fields else None, is_new, notices)


def _read_commands(path: str, caller: Caller) -> str:
    try:
        with (
            contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(caller.path(path), "rb") as file
        ):
            return os.fsdecode(file.read(MAX_LIST_BYTES + 1))  # the host refuses what is past the limit
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def answer_notes(store: Store) -> None:
    """Runs on the queue's host, and submits each note on behalf of its sender."""
    layout = store.layout
    with open(layout.own("relay.lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The database remembers one note, so a note that was stored and never answered has to come first.
        unanswered = last_relayed(store)[0]
        for note in sorted(inbox.notes(layout, inbox.SUBMIT), key=lambda note: note.name != unanswered):
            try:
                reply = _submit(store, note.name, _NOTE.from_fields(note.body))
            except JobfitError as error:
                reply = _Reply(None, False, (), str(error), error.exit_code)
            except Exception as error:  # The node must not be left waiting.
                reply = _Reply(None, False, (), f"{layout.host_name} cannot submit this: {error}", 3)
            wake_worker(layout)
            inbox.reply(layout, note.name, _REPLY.to_fields(reply))
            inbox.discard(layout, note.name)


def _submit(store: Store, name: str, note: _Note) -> _Reply:
    submission, environment = note.submission, note.origin.environment
    if "JOBFIT_HOST" in store.caller.environment:
        environment["JOBFIT_HOST"] = store.caller.environment["JOBFIT_HOST"]
    sender = Caller(note.directory, environment, note.origin.umask)
    os.stat(note.directory)  # It may be on the node's own disk.
    with tempfile.TemporaryDirectory() as folder:
        if (given := submission.request.commands) is not None:
            path = f"{folder}/{'commands' if given == '-' else os.path.basename(given)}"
            submission = submission._replace(request=submission.request._replace(commands=path))
            with open(path, "wb") as file:
                file.write(os.fsencode(note.commands or ""))
        submitter = Submitter(sender, environment, note.origin.attempt, name)
        batch, is_new, notices = submit(store, config := load_config(sender), submission, submitter)
    try:
        call_workers(store, config)
    except UnavailableError as error:  # The jobs are stored, so this is no refusal.
        notices = [*notices, str(error)]
    return _Reply(batch.as_fields() if batch else None, is_new, notices)


if __name__ == "__main__":
    with open_store(this_process()) as own_store:
        answer_notes(own_store)
