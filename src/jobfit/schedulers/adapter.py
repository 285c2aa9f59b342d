"""What differs between schedulers: the arguments of their programs and the form of their replies."""

import os
import pwd
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from jobfit.schedulers.arrays import Cause, JobArray, Task
from jobfit.schedulers.runner import Reply, Runner
from jobfit.settings.queues import Queue


class Adapter(ABC):
    template: ClassVar[str]
    submit_file: ClassVar[str] = "job.sh"
    directive_prefix: ClassVar[str]
    submit_program: ClassVar[str]
    cancel_program: ClassVar[str]
    index_variable: ClassVar[str]
    first_index: ClassVar[int] = 0
    spans_nodes: ClassVar[bool] = True
    bad_in_folder: ClassVar[tuple[str, ...]] = ()
    """This is what the scheduler misreads in the path of an array's folder, however that is quoted."""

    # Patterns for the submit program's reply. A failure that matches none of them is final.
    accepted: ClassVar[str]
    """Its first group is the job's id."""
    maybe_accepted: ClassVar[str] = "timed out"
    down: ClassVar[str]
    limit: ClassVar[str]

    causes: ClassVar[Mapping[Cause, str]] = {}
    """These are patterns for the scheduler's reasons and logs, the most telling first."""
    logs_causes: ClassVar[bool] = True
    """This says whether the scheduler says in the log why it stopped a task."""

    def submit(self, run: Runner, array: JobArray) -> Reply:
        """Submit files name their logs relative to their folder, so no path has to survive a directive."""
        return run(self.submit_program, *self.submit_arguments(array), self.submit_file, cwd=array.folder)

    def submit_arguments(self, array: JobArray) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def array_task_id(self, job_id: str, index: int) -> str:
        """`index` is the scheduler's own, which counts from `first_index`."""

    def task_id(self, job_id: str, position: int, count: int) -> str:
        return job_id if count == 1 else self.array_task_id(job_id, position + self.first_index)

    @abstractmethod
    def queue(self, run: Runner) -> Iterable[Task]:
        """Returns this user's tasks, in a number of calls that doesn't depend on how many there are."""

    def history(self, run: Runner, arrays: Sequence[JobArray], age_s: int) -> Iterable[Task]:
        """Returns tasks that have left the queue in the last `age_s` seconds, if the site records them."""
        return ()

    def queues(self, run: Runner) -> Iterable[Queue]:
        """Returns the site's queues with their limits, if the scheduler tells them."""
        return ()

    def cause_in(self, text: str) -> Cause | None:
        return next((cause for cause, pattern in self.causes.items() if re.search(pattern, text, re.I)), None)


def expand_indexes(text: str) -> Iterator[int]:
    """Reads `1,4-8:2%3`, the form in which schedulers fold the tasks of an array."""
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text.partition("%")[0]):
        yield from range(int(first), int(last or first) + 1, int(step or 1))


def user_name() -> str:
    return pwd.getpwuid(os.getuid()).pw_name
