"""The slow work: calling a scheduler, and reading records from shared storage. It never uses the database."""

import contextlib
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from jobfit.backends.batch.orders import write_orders
from jobfit.backends.remote.records import read_records, tells_all
from jobfit.formats.layout import Layout
from jobfit.formats.orders import RAN_BEFORE, Order
from jobfit.formats.records import Record, request_stop, void_attempt
from jobfit.model.errors import InputError
from jobfit.queue.crashes import describe_error
from jobfit.schedulers.arrays import ArrayTask, JobArray, NoAnswer, Refusal
from jobfit.schedulers.listing import Key, Listing
from jobfit.schedulers.scheduler import Scheduler
from jobfit.schedulers.site import FRESH_S, read_site

log = logging.getLogger(__name__)


class Outgoing(NamedTuple):
    scheduler: Scheduler
    array: JobArray
    orders: Sequence[Order]


class SubmitResult(NamedTuple):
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
    """These are the arrays that it covers."""
    tasks: Mapping[Key, ArrayTask]
    records: Mapping[Key, Record]
    """These are of stopped tasks, read after the scheduler said so, or of killed ones if it said nothing."""
    logs: Mapping[Key, str]
    """This is the end of the scheduler's log, for those whose record leaves something open."""
    listed_nothing: bool = False
    failure: str | None = None


def deliver(deliveries: Iterable[Outgoing]) -> list[SubmitResult]:
    """Once the scheduler has shown that it is down or full, the rest is only made ready."""
    results: list[SubmitResult] = []
    obstacle: Refusal | None = None
    for scheduler, array, orders in deliveries:
        result = SubmitResult(array.token, array.tasks)
        try:
            if orders:
                write_orders(array, orders)
            result = result._replace(failure=obstacle, ids=() if obstacle else scheduler.submit(array))
        except (Refusal, NoAnswer) as error:
            result = result._replace(failure=error)
        except InputError as error:
            result = result._replace(failure=Refusal(str(error), "final"))
        except OSError as error:
            result = result._replace(
                failure=Refusal(f"cannot write in {array.folder}: {error.strerror}", "down")
            )
        except Exception as error:  # These steps fail, and the other arrays still go.
            log.exception("cannot submit the array %s", array.token)
            refusal = Refusal(f"jobfit could not submit it ({describe_error(error)})", "final")
            result = result._replace(failure=refusal)
        if result.failure and not result.is_final:
            obstacle = Refusal(str(result.failure), "down")
        results.append(result)
    return results


def survey(
    scheduler: Scheduler,
    arrays: Mapping[str, JobArray],
    open_records: Mapping[Key, str],
    killed: Collection[Key],
    layout: Layout,
    environment: Mapping[str, str],
) -> Survey:
    """Takes one look at the queue, and cancels what is killed, stuck or no longer wanted."""
    for key in killed:
        with contextlib.suppress(OSError):  # cancelling will do
            if not void_attempt(open_records[key], "killed", layout.host_name):
                request_stop(open_records[key], "killed")
    try:
        listing = Listing(scheduler, arrays)
        tasks = listing.tasks
        scheduler.cancel(
            task
            for key, task in tasks.items()
            if task.state == "stuck" or key in killed or (key not in open_records and task.state != "running")
        )
    except NoAnswer as error:
        records = read_records({key: open_records[key] for key in killed}).records
        return Survey((), {}, records, {}, failure=str(error))
    # A task that can never start shows that what is known of the limits is out of date.
    is_surprised = any(task.state == "stuck" and task.cause == "start" for task in tasks.values())
    read_site(layout, scheduler.settings, environment, 0 if is_surprised else FRESH_S)
    stopped = {
        key: path for key, path in open_records.items() if key not in tasks or tasks[key].state == "ended"
    }
    records = read_records(stopped).records
    unexplained = [key for key in stopped if key not in killed and not tells_all(records.get(key))]
    listing.add_history(unexplained)
    tasks, logs = listing.tasks, {}
    for key in unexplained:
        token, position = key
        logs[key] = scheduler.log_tail(arrays[token], position)
        task = tasks.get(key) or ArrayTask(token, position, "", "ended")
        found = scheduler.cause_in_log(arrays[token], position)
        if RAN_BEFORE in logs[key]:
            found = found or ("node", "")
        if found and task.cause in (None, "cancelled"):
            tasks[key] = task._replace(cause=found[0], reason=found[1])
    return Survey(arrays.keys(), tasks, records, logs, listed_nothing=listing.is_empty)
