"""The slow work: calling a scheduler, and reading records from shared storage. It never uses the database."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from jobfit.backends.batch.orders import write_orders
from jobfit.backends.remote.records import read_records, tells_all
from jobfit.formats.orders import RAN_BEFORE, Order
from jobfit.formats.records import Record, request_stop, void_attempt
from jobfit.model.errors import InputError
from jobfit.schedulers.arrays import JobArray, NoAnswer, Refusal, Task
from jobfit.schedulers.scheduler import Scheduler

Key = tuple[str, int]
"""A task: its submission's token, and its position in that."""


class Delivery(NamedTuple):
    scheduler: Scheduler
    submission: JobArray
    orders: Sequence[Order]


class Receipt(NamedTuple):
    token: str
    tasks: int
    ids: Sequence[str] = ()
    failure: Refusal | NoAnswer | None = None

    @property
    def is_too_large(self) -> bool:
        return isinstance(self.failure, Refusal) and self.failure.kind == "limit" and self.tasks > 1

    @property
    def is_final(self) -> bool:
        return isinstance(self.failure, Refusal) and self.failure.kind == "final"


class Survey(NamedTuple):
    tokens: Collection[str]
    """The submissions that it covers."""
    tasks: Mapping[Key, Task]
    records: Mapping[Key, Record]
    """Of tasks that have stopped, read after the scheduler said so; if it said nothing, of killed ones."""
    logs: Mapping[Key, str]
    """The end of the scheduler's log, for those whose record leaves something open."""
    listed_nothing: bool = False
    failure: str | None = None


def deliver(deliveries: Iterable[Delivery]) -> list[Receipt]:
    """Once the scheduler has shown that it is down or full, the rest is only made ready."""
    receipts: list[Receipt] = []
    obstacle: Refusal | None = None
    for scheduler, submission, orders in deliveries:
        receipt = Receipt(submission.token, submission.tasks)
        try:
            if orders:
                write_orders(submission, orders)
            receipt = receipt._replace(failure=obstacle, ids=() if obstacle else scheduler.submit(submission))
        except (Refusal, NoAnswer) as error:
            receipt = receipt._replace(failure=error)
        except InputError as error:
            receipt = receipt._replace(failure=Refusal(str(error), "final"))
        except OSError as error:
            receipt = receipt._replace(
                failure=Refusal(f"cannot write in {submission.folder}: {error.strerror}", "down")
            )
        if receipt.failure and not receipt.is_final:
            obstacle = Refusal(str(receipt.failure), "down")
        receipts.append(receipt)
    return receipts


def survey(
    scheduler: Scheduler,
    submissions: Mapping[str, JobArray],
    open_records: Mapping[Key, str],
    doomed: Collection[Key],
    host: str,
) -> Survey:
    """One look at the queue. It cancels what is killed, stuck or no longer wanted."""
    for key in doomed:
        with contextlib.suppress(OSError):  # cancelling will do
            if not void_attempt(open_records[key], "killed", host):
                request_stop(open_records[key], "killed")
    try:
        listing = scheduler.queue()
        tasks = tasks_by_key(listing, submissions)
        scheduler.cancel(
            task
            for key, task in tasks.items()
            if task.state == "stuck" or key in doomed or (key not in open_records and task.state != "running")
        )
    except NoAnswer as error:
        records = read_records({key: open_records[key] for key in doomed}).records
        return Survey((), {}, records, {}, failure=str(error))
    stopped = {
        key: path for key, path in open_records.items() if key not in tasks or tasks[key].state == "ended"
    }
    records = read_records(stopped).records
    mysteries = [key for key in stopped if key not in doomed and not tells_all(records.get(key))]
    with contextlib.suppress(NoAnswer):
        unlisted = [submissions[token] for token in {key[0] for key in mysteries if key not in tasks}]
        tasks = {**tasks_by_key(scheduler.history(unlisted), submissions), **tasks}
    logs = {}
    for key in mysteries:
        token, position = key
        logs[key] = scheduler.log_tail(submissions[token], position)
        task = tasks.get(key) or Task(token, position, "", "ended")
        found = scheduler.cause_in_log(submissions[token], position)
        if RAN_BEFORE in logs[key]:
            found = found or ("node", "")
        if found and task.cause in (None, "cancelled"):
            tasks[key] = task._replace(cause=found[0], reason=found[1])
    return Survey(submissions.keys(), tasks, records, logs, listed_nothing=not listing)


def tasks_by_key(listing: Iterable[Task], submissions: Mapping[str, JobArray]) -> dict[Key, Task]:
    """Slurm also lists a job that it refused, and a pending array that was cancelled whole as one job."""
    tasks: dict[Key, Task] = {}
    for task in sorted(
        listing, key=lambda task: (task.state != "ended", not task.id.isdigit(), len(task.id), task.id)
    ):
        if submission := submissions.get(task.token):
            whole = task.id.isdigit() and task.cause == "cancelled"
            for position in range(submission.tasks) if whole else [task.position]:
                tasks[task.token, position] = task
    return tasks
