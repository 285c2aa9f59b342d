"""A submit on a cluster's node, which may not open the queue's database.

The node leaves the submission in the inbox of the queue's host and waits. That host's worker runs this
module, which submits it as the node would have, and replies with the batch or the error.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jobfit.formats import inbox
from jobfit.formats.layout import Layout
from jobfit.hosts.opening import open_store
from jobfit.model.errors import InputError, JobfitError, UnavailableError
from jobfit.model.limits import MAX_LIST_BYTES
from jobfit.model.plan import Need
from jobfit.operations.submission import Submission
from jobfit.operations.submit import Submitted, Submitter, last_relayed, submit
from jobfit.protocol.request import Request
from jobfit.queue.batches import Batch
from jobfit.queue.store import Store
from jobfit.queue.worker_lock import wake_worker
from jobfit.schedulers.environment import portable
from jobfit.settings.config import load_config
from jobfit.system.caller import Caller, this_process

_LONGEST_PAUSE_S = 2.0
_SILENT_S = 30.0


def relay(
    layout: Layout, host: str, submission: Submission, submitter: Submitter, say: Callable[[str], None]
) -> Submitted:
    """On the node. It waits for as long as it takes, since only the host can give the jobs their ids."""
    request = submission.request
    if "-" in (request.samples, request.job_list):
        raise InputError("on a cluster's node, a sheet cannot come from standard input. Write it to a file.")
    body = {
        "submission": {
            **submission._asdict(),
            "request": {**request._asdict(), "need": request.need._asdict()},
        },
        "commands": None if request.commands is None else _read_commands(request.commands),
        "directory": submitter.caller.path("."),
        "origin": {
            "environment": portable(submitter.environment),
            "umask": submitter.caller.umask,
            "attempt": submitter.attempt,
        },
    }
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
    if "error" in reply:
        raise (InputError if reply["exit_code"] == InputError.exit_code else UnavailableError)(reply["error"])
    batch = reply["batch"] and Batch(**reply["batch"])
    return Submitted(
        batch and batch._replace(out=batch.out and os.fsencode(batch.out)), reply["new"], reply["notices"]
    )


def _read_commands(path: str) -> str:
    """They travel in the note, because they are often in a pipe or on the node's own disk."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            return os.fsdecode(file.read(MAX_LIST_BYTES + 1))  # the host refuses what is past the limit
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def answer_notes(store: Store) -> None:
    """On the queue's host, in a process of its own: it takes on each sender's environment and directory."""
    layout = store.layout
    own = {name: os.environ[name] for name in ("JOBFIT_HOST",) if name in os.environ}
    with open(layout.own("relay.lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The database remembers one note, so a note that was stored and never answered has to come first.
        unanswered = last_relayed(store)[0]
        for note in sorted(inbox.notes(layout, inbox.SUBMIT), key=lambda note: note.name != unanswered):
            try:
                reply = _submitted_as_json(_submit(store, note, own))
            except JobfitError as error:
                reply = {"error": str(error), "exit_code": error.exit_code}
            except Exception as error:  # the node must not be left waiting
                reply = {"error": f"{layout.host_name} cannot submit this: {error}", "exit_code": 3}
            wake_worker(layout)
            inbox.reply(layout, note.name, reply)
            inbox.discard(layout, note.name)


def _submit(store: Store, note: inbox.Note, own: Mapping[str, str]) -> Submitted:
    sent = note.body["origin"]
    environment = {**sent["environment"], **own}
    submitter = Submitter(
        Caller(note.body["directory"], environment, sent["umask"]), environment, sent["attempt"], note.name
    )
    os.environ.clear()
    os.environ.update(submitter.environment)
    os.umask(submitter.caller.umask)
    os.chdir(note.body["directory"])
    with _submission_in(note.body) as submission:
        return submit(store, load_config(this_process()), submission, submitter)


@contextlib.contextmanager
def _submission_in(body: Mapping[str, Any]) -> Iterator[Submission]:
    fields = body["submission"]
    typed: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in fields["request"].items()}
    request = Request(**{**typed, "need": Need(**typed["need"])})
    with tempfile.TemporaryDirectory() as folder:
        if request.commands is not None:
            name = "commands" if request.commands == "-" else os.path.basename(request.commands)
            request = request._replace(commands=f"{folder}/{name}")
            with open(f"{folder}/{name}", "wb") as file:
                file.write(os.fsencode(body["commands"]))
        yield Submission(**{**fields, "request": request})


def _submitted_as_json(submitted: Submitted) -> dict[str, Any]:
    batch = submitted.batch and {
        **submitted.batch._asdict(),
        "out": submitted.batch.out and os.fsdecode(submitted.batch.out),
    }
    return {"batch": batch, "new": submitted.is_new, "notices": submitted.notices}


if __name__ == "__main__":
    with open_store(this_process()) as own_store:
        answer_notes(own_store)
