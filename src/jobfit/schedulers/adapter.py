"""What differs between schedulers: the arguments of their programs and the form of their replies."""

import os
import pwd
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from jobfit.schedulers.arrays import ArrayTask, Cause, JobArray
from jobfit.schedulers.runner import Reply, Runner
from jobfit.settings.queues import SchedulerQueue


class Option(NamedTuple):
    """One option in a directive, or on the submit program's command line."""

    name: str | None
    """Options with one name compete. Those with none add up."""
    value: str
    words: tuple[str, ...]


class Adapter(ABC):
    template: ClassVar[str]
    submit_file: ClassVar[str] = "job.sh"
    directive_prefix: ClassVar[str]
    submit_program: ClassVar[str]
    submit_arguments: ClassVar[tuple[str, ...]] = ()
    cancel_program: ClassVar[str]
    index_variable: ClassVar[str]
    first_index: ClassVar[int] = 0
    spans_nodes: ClassVar[bool] = True
    bad_in_folder: ClassVar[tuple[str, ...]] = ()
    """This is what the scheduler misreads in the path of an array's folder, however that is quoted."""

    server_mark: ClassVar[str] = ""
    """This comes between a task's id and its server, where a job can go to one that is not the usual one."""

    queue_option: ClassVar[str] = "-q {}"
    account_option: ClassVar[str]
    reserved: ClassVar[tuple[str, ...]]
    """jobfit could not follow a job whose step set one of these options."""
    adding_up: ClassVar[tuple[str, ...]] = ()
    listing_values: ClassVar[tuple[str, ...]] = ()
    """Each of these options takes a list like `a=1,b=2`, whose items compete one by one."""
    flag_pattern: ClassVar[str] = r"-[A-Za-z]\w*"
    """A value may follow a flag in the same word."""

    # Patterns for the submit program's reply.
    accepted: ClassVar[str]
    """Its first group is the job's id. A second names the server that took the job."""
    maybe_accepted: ClassVar[str] = "timed out"
    down: ClassVar[str]
    limit: ClassVar[str]
    final: ClassVar[str]

    causes: ClassVar[Mapping[Cause, str]] = {}
    """These are patterns for the scheduler's reasons and logs, the most telling first."""
    logs_causes: ClassVar[bool] = True
    """This says whether the scheduler says in the log why it stopped a task."""

    def submit(self, run: Runner, array: JobArray) -> Reply:
        """Runs the submit program in the array's folder, so that logs need no path in a directive."""
        return run(self.submit_program, *self.submit_arguments, self.submit_file, cwd=array.folder)

    def options(self, words: Sequence[str]) -> Iterator[Option]:
        starts = [n for n, word in enumerate(words) if not n or re.match(self.flag_pattern, word)]
        for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
            found = re.match(self.flag_pattern, words[start])
            flag = found[0] if found else ""
            value = " ".join(words[start:end]).removeprefix(flag).lstrip("= ")
            if flag in self.listing_values and not re.search("[\"' ]", value):
                for item in re.split(r",(?=\w+=)", value):
                    yield Option(f"{flag} {item.partition('=')[0]}", item, (flag, item))
            else:
                value = value.strip("\"'")
                yield Option(self.option_name(flag, value), value, tuple(words[start:end]))

    def option_name(self, flag: str, value: str) -> str | None:
        if flag in self.listing_values:
            return f"{flag} {value.partition('=')[0]}"
        return None if flag in self.adding_up else flag or None

    def array_task_id(self, job_id: str, index: int) -> str:
        """Returns the id of an array's task. `index` counts from the scheduler's `first_index`."""
        return f"{job_id}.{index}"

    def task_id(self, job_id: str, position: int, count: int) -> str:
        return job_id if count == 1 else self.array_task_id(job_id, position + self.first_index)

    def servers(self, options: Mapping[str | None, str], environment: Mapping[str, str]) -> list[str]:
        """Returns the servers that a job with these options may go to, if it names any."""
        return []

    @abstractmethod
    def queue(self, run: Runner, server: str) -> Iterable[ArrayTask]:
        """Returns this user's tasks, in a number of calls that doesn't depend on how many there are."""

    def history(
        self, run: Runner, server: str, names: Mapping[str, JobArray], age_s: int
    ) -> Iterable[ArrayTask]:
        """Returns tasks that have left the queue in the last `age_s` seconds, if the site records them."""
        return ()

    def cancel(self, run: Runner, task_ids: Sequence[str]) -> None:
        run(self.cancel_program, *task_ids)

    def queues(self, run: Runner) -> Iterable[SchedulerQueue]:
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
