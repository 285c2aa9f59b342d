"""Fails the one job over which jobfit's own code has raised an error, so that the queue goes on.

The error's traceback shows which job that is: the last call that was given a job, or something that belongs
to one. So every back end is covered, and the path of a job that works pays nothing.
"""

import contextlib
import inspect
import sqlite3
import time
import traceback
from collections.abc import Iterator

from jobfit.command.paths import is_within
from jobfit.formats.records import kill_attempt
from jobfit.model.errors import InputError, UnavailableError
from jobfit.model.states import UNFINISHED
from jobfit.queue.crashes import describe_error
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob, find_job
from jobfit.queue.lifecycle import end_job
from jobfit.queue.order import gates
from jobfit.queue.secrets import known_secrets, shown_text


def fail_job_at_fault(store: Store, error: BaseException) -> int | None:
    """Fails the job that the error is about, and returns its id or None. Call it outside a transaction."""
    if isinstance(error, UnavailableError) and error.__cause__:
        error = error.__cause__  # A transaction takes any OSError for trouble with the state directory.
    if _is_about_the_machine(store, error) or not (suspects := jobs_in_traceback(error)):
        return None
    with store.transaction():
        jobs = filter(None, (find_job(store, job_id) for job_id in suspects))
        if not (job := next((job for job in jobs if job.state in UNFINISHED and not job.owner), None)):
            return None
        _fail(store, job, error)
    # A command that stands in for the worker has no logger, and the traceback belongs in the same file.
    with contextlib.suppress(OSError), open(store.layout.own("worker.log"), "a", errors="replace") as log:
        print(time.strftime("%F %T"), f"job {job.id} has failed on this error:", file=log)
        log.write(shown_text(store, job, "".join(traceback.format_exception(error))))
    return job.id


def jobs_in_traceback(error: BaseException) -> list[int]:
    """Returns the jobs that the calls were given, from the innermost call outwards."""
    found: list[int] = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        call = inspect.getargvalues(frame)
        for name in reversed(call.args):  # Of two jobs, a call is about the first.
            found += _jobs_of(name, call.locals.get(name))
    return found[::-1]


def _jobs_of(name: str, value: object) -> Iterator[int]:
    """Yields the job ids in one argument: a job, an id, or an object that has one or a `ticket`."""
    if isinstance(value, StoredJob):
        yield value.id
    elif name in ("job", "job_id") and type(value) is int:
        yield value
    else:
        for field in ("job_id", "job", "ticket"):
            if hasattr(value, field):
                yield from _jobs_of(field, getattr(value, field))


def _is_about_the_machine(store: Store, error: BaseException) -> bool:
    """Tells whether the error would hit any job, as a full disk does, and so is no one job's fault."""
    if isinstance(error, OSError):
        return not isinstance(error.filename, str) or is_within(error.filename, store.layout.root)
    return isinstance(error, UnavailableError | sqlite3.OperationalError | MemoryError | ImportError)


def _fail(store: Store, job: StoredJob, error: BaseException) -> None:
    """Ends the job as failed. It skips the usual judging of the attempt, which may have raised the error."""
    detail = describe_error(error, known_secrets(store, job))
    if not isinstance(error, InputError):
        detail = f"jobfit could not handle it ({detail}). See {store.layout.own('worker.log')}"
    reason = None if job.in_flight else "cannot-start"
    if job.in_flight:
        with contextlib.suppress(OSError):
            kill_attempt(store.layout.record(job.id, job.serial), "killed", store.layout.host_name)
        store.execute(
            "UPDATE attempts SET outcome = 'failed', detail = ?, ended_at = ? WHERE job = ? AND serial = ?",
            (detail, time.time(), job.id, job.serial),
        )
    gates.release_children(store, job.id, job.step)
    end_job(store, job, "failed", reason, detail)
