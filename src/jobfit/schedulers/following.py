"""Follows what was sent to a scheduler: steps, pilots and the worker's job alike.

1. The sender stores an array's token before the call, so a lost answer only means looking for that token.
2. A `Survey` lists the queue. If the scheduler gives no answer, nothing is concluded.
3. Tasks that are stuck or unwanted are cancelled. Only a later listing shows that this worked.
4. For a task that is not listed, the scheduler's accounting and the task's log may say how it ended.
5. The sender stores the task's `Departure`. The task is gone once its end is confirmed, or once it has been
   absent for `record_wait`, since a listing can be wrong.
"""

import contextlib
import os
import time
from collections.abc import Collection, Iterable

from jobfit.formats.orders import RAN_BEFORE
from jobfit.model.departures import Departure
from jobfit.schedulers.adapters import ADAPTERS
from jobfit.schedulers.arrays import ArrayTask, JobArray, NoAnswer
from jobfit.schedulers.runner import one_line
from jobfit.schedulers.scheduler import Scheduler
from jobfit.schedulers.submit_file import SCRIPT_FILE
from jobfit.system.nfs import fresh_name

Key = tuple[str, int]
"""A task is known by its array's token and its position in that."""

_EMPTY_LISTING_PATIENCE = 4  # times `record_wait`: a controller that is starting up lists nothing
_LOG_CHARS = 400


class Survey:
    """One look at a scheduler's queue, for the tasks of some arrays. Raises NoAnswer if it gets none."""

    def __init__(self, scheduler: Scheduler, arrays: Iterable[JobArray]) -> None:
        self._scheduler = scheduler
        self.arrays = {array.token: array for array in arrays}
        listing = scheduler.queue(self.arrays.values())
        self._is_empty = not listing
        self._listed = self._by_key(listing)
        self.tasks = dict(self._listed)
        self.logs: dict[Key, str] = {}

    def is_queued(self, key: Key) -> bool:
        """Returns whether the scheduler still holds the task, be it pending, running or stuck."""
        return key in self.tasks and self.tasks[key].state != "ended"

    def cancel(self, unwanted: Collection[Key] = ()) -> None:
        """Cancels these tasks, and all that are stuck. Raises NoAnswer."""
        self._scheduler.cancel(t for key, t in self._listed.items() if key in unwanted or t.state == "stuck")

    def ask_accounting(self, keys: Iterable[Key]) -> None:
        """Adds what the scheduler's accounting knows of those that were not listed. Asking is costly."""
        tokens = {token for token, position in keys if (token, position) not in self.tasks}
        with contextlib.suppress(NoAnswer):
            history = self._scheduler.history([self.arrays[token] for token in tokens])
            self.tasks = {**self._by_key(history), **self.tasks}

    def read_logs(self, keys: Iterable[Key]) -> None:
        """Reads the logs of those that have left the queue. Some sites say only there why a task ended."""
        adapter = ADAPTERS[self._scheduler.settings.scheduler]
        for key in (key for key in keys if not self.is_queued(key)):
            log = self.logs[key] = self._scheduler.log_tail(self.arrays[key[0]], key[1])
            task = self.tasks.get(key) or ArrayTask(*key, "", "ended")
            if task.cause not in (None, "cancelled"):
                continue
            if adapter.logs_causes and (cause := adapter.cause_in(log)):
                line = next(line for line in log.splitlines() if adapter.cause_in(line) == cause)
                self.tasks[key] = task._replace(cause=cause, reason=one_line(line))
            elif RAN_BEFORE in log:
                self.tasks[key] = task._replace(cause="node", reason="")

    def departure(self, key: Key, earlier: Departure | None) -> Departure | None:
        """Returns what to remember of the task until the next survey. It is None while all is well."""
        task = self.tasks.get(key)
        if task and task.state not in ("stuck", "ended"):
            return earlier if earlier and earlier.confirmed else None
        known = earlier or Departure(time.time())
        # What it was stuck for is the cause, and not that it was then cancelled.
        if not task or (known.confirmed and (known.cause or task.cause == "cancelled")):
            return known
        return Departure(known.noticed_at, True, task.cause, task.reason)

    def is_gone(self, key: Key, departure: Departure, is_expected: bool, awaits_record: bool = False) -> bool:
        """Returns whether to stop waiting for a task that has departed.

        `is_expected` says that the scheduler accepted it, and that it has not told of its own end.
        `awaits_record` says that shared storage may still be hiding its own account of that end.
        """
        if self.is_queued(key):
            return False
        if departure.confirmed and not awaits_record:
            return True
        is_doubtful = self._is_empty and is_expected and not departure.confirmed
        patience_s = self._scheduler.settings.record_wait_s * (_EMPTY_LISTING_PATIENCE if is_doubtful else 1)
        return abs(time.time() - departure.noticed_at) >= patience_s

    def _by_key(self, listed: Iterable[ArrayTask]) -> dict[Key, ArrayTask]:
        """Returns the most telling entry for each task.

        Slurm also lists a job that it refused, and a pending array that was cancelled whole as one job.
        """
        tasks: dict[Key, ArrayTask] = {}
        for task in sorted(listed, key=lambda t: (t.state != "ended", not _is_job(t), len(t.id), t.id)):
            if array := self.arrays.get(task.token):
                whole = _is_job(task) and task.cause == "cancelled"
                for position in range(array.tasks) if whole else [task.position]:
                    tasks[task.token, position] = task
        return tasks


def was_never_sent(folder: str) -> bool:
    """Returns whether an array has no submit file, which is written before the scheduler is called."""
    return not os.path.exists(fresh_name(f"{folder}/{SCRIPT_FILE}"))


def describe_end(what: str, scheduler: str, departure: Departure, log: str = "", started: bool = True) -> str:
    """Returns `what` happened to a task, followed by what the scheduler and the task's log say of it."""
    parts = [what]
    if departure.reason:
        parts.append(f"{scheduler} says: {departure.reason}")
    if log.strip():
        parts.append(f"its log ends: {one_line(log)[-_LOG_CHARS:]}")
    elif not started and not departure.cause:
        parts.append("nodes have to see the state directory and jobfit's Python")
    return "; ".join(filter(None, parts))


def _is_job(task: ArrayTask) -> bool:
    return task.id.partition(";")[0].isdigit()
