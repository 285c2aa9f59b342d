"""One look at a scheduler's queue, for the tasks of some job arrays."""

import contextlib
from collections.abc import Iterable, Mapping

from jobfit.schedulers.arrays import ArrayTask, JobArray, NoAnswer
from jobfit.schedulers.scheduler import Scheduler

Key = tuple[str, int]
"""A task is known by its array's token and its position in that."""

EMPTY_LISTING_PATIENCE = 4
"""A controller that is starting up lists nothing, so then a task gets this many times `record_wait`."""


class Listing:
    def __init__(self, scheduler: Scheduler, arrays: Mapping[str, JobArray]) -> None:
        """Raises NoAnswer if the scheduler cannot be asked."""
        self._scheduler, self._arrays = scheduler, arrays
        listed = scheduler.queue(arrays.values())
        self.is_empty = not listed
        self.tasks = self._by_key(listed)

    def add_history(self, wanted: Iterable[Key]) -> None:
        """Asks the scheduler's accounting about those that the queue did not list."""
        tokens = {token for token, position in wanted if (token, position) not in self.tasks}
        with contextlib.suppress(NoAnswer):
            history = self._scheduler.history([self._arrays[token] for token in tokens])
            self.tasks = {**self._by_key(history), **self.tasks}

    def _by_key(self, listed: Iterable[ArrayTask]) -> dict[Key, ArrayTask]:
        """Slurm also lists a job that it refused, and a pending array that was cancelled whole as one job."""
        tasks: dict[Key, ArrayTask] = {}
        for task in sorted(listed, key=lambda t: (t.state != "ended", not _is_job(t), len(t.id), t.id)):
            if array := self._arrays.get(task.token):
                whole = _is_job(task) and task.cause == "cancelled"
                for position in range(array.tasks) if whole else [task.position]:
                    tasks[task.token, position] = task
        return tasks


def _is_job(task: ArrayTask) -> bool:
    return task.id.partition(";")[0].isdigit()
