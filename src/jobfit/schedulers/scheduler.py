"""One configured scheduler: submit, ask and cancel. Every call may block for its time-out."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from xml.etree.ElementTree import ParseError

from jobfit.schedulers.adapters import ADAPTERS
from jobfit.schedulers.arrays import Cause, JobArray, NoAnswer, Refusal, Task, is_token
from jobfit.schedulers.environment import as_script, for_programs
from jobfit.schedulers.runner import CannotRun, Runner, one_line
from jobfit.schedulers.submit_file import ENVIRONMENT_FILE, SCRIPT_FILE, log_name, render_submit_files
from jobfit.settings.clusters import ClusterSettings
from jobfit.settings.queues import Queue

_IDS_PER_CALL = 500
_LOG_TAIL_BYTES = 8192
_CLOCK_SKEW_S = 3600


class Scheduler:
    def __init__(self, settings: ClusterSettings, environment: Mapping[str, str]) -> None:
        """`environment` is a submitter's: it finds the scheduler's programs, and tasks start from it."""
        self.settings = settings
        self._environment = environment
        self._adapter = ADAPTERS[settings.scheduler]
        self._run = Runner(settings, for_programs(settings, environment))

    def write(self, array: JobArray) -> None:
        """Leaves the folder ready to be submitted."""
        os.makedirs(array.folder, mode=0o700, exist_ok=True)
        files = {
            **render_submit_files(self.settings, array),
            ENVIRONMENT_FILE: as_script(self._environment),
        }
        for name, text in files.items():
            # By rename, since an earlier copy of this array may be reading the file.
            path = os.path.join(array.folder, name)
            mode = 0o700 if name == SCRIPT_FILE else 0o600
            with open(os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
                file.write(os.fsencode(text))
            os.replace(f"{path}.new", path)

    def submit(self, array: JobArray) -> list[str]:
        """Returns the ids of its tasks. After `NoAnswer`, look for the token before submitting again."""
        adapter = self._adapter
        self.write(array)
        try:
            reply = adapter.submit(self._run, array)
        except CannotRun as error:
            remedy = f"Put it on PATH, or name it under [clusters.{self.settings.name}.commands]."
            raise Refusal(f"{error} {remedy}", "final") from None
        accepted = re.search(adapter.accepted, reply.stdout, re.M)
        if accepted and not reply.code:
            return [adapter.task_id(accepted[1], n, array.tasks) for n in range(array.tasks)]
        if accepted or not reply.code or re.search(adapter.maybe_accepted, reply.words, re.I):
            raise NoAnswer(reply.words)
        if re.search(adapter.limit, reply.words, re.I):
            raise Refusal(reply.words, "limit")
        raise Refusal(reply.words, "down" if re.search(adapter.down, reply.words, re.I) else "final")

    def queue(self) -> list[Task]:
        """Returns this user's tasks that bear a token. One that is absent has not thereby succeeded."""
        return self._read(lambda: self._adapter.queue(self._run))

    def history(self, arrays: Sequence[JobArray]) -> list[Task]:
        """Returns what accounting remembers of them, which may be late, or nothing. Asking is costly."""
        if not arrays:
            return []
        age_s = max(map(self._age_s, arrays)) + _CLOCK_SKEW_S
        tokens = {array.token for array in arrays}
        tasks = self._read(lambda: self._adapter.history(self._run, arrays, age_s))
        return [task for task in tasks if task.token in tokens]

    def queues(self) -> list[Queue]:
        """Returns the site's queues with their limits. There are none where the scheduler does not tell."""
        try:
            return list(self._adapter.queues(self._run))
        except (ValueError, LookupError, ParseError) as error:
            raise NoAnswer(f"cannot read the reply of {self.settings.scheduler}: {error!r}") from None

    def cause_in_log(self, array: JobArray, position: int) -> tuple[Cause, str] | None:
        """Returns why the scheduler stopped a task, and the line that says so. Some sites only log it."""
        log = self.log_tail(array, position) if self._adapter.logs_causes else ""
        if (cause := self._adapter.cause_in(log)) is None:
            return None
        return cause, one_line(
            next(line for line in log.splitlines() if self._adapter.cause_in(line) == cause)
        )

    def log_tail(self, array: JobArray, position: int) -> str:
        try:
            with open(os.path.join(array.folder, log_name(self.settings, position)), "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
                return file.read().decode(errors="replace")
        except OSError:
            return ""

    def cancel(self, tasks: Iterable[Task]) -> None:
        """Takes tasks fresh from `queue`, since ids are reused. Only a later `queue` shows that it worked."""
        ids = [task.id for task in tasks if task.state != "ended"]
        for start in range(0, len(ids), _IDS_PER_CALL):
            self._run(self._adapter.cancel_program, *ids[start : start + _IDS_PER_CALL])

    def _read(self, ask: Callable[[], Iterable[Task]]) -> list[Task]:
        try:
            return [task._replace(reason=one_line(task.reason)) for task in ask() if is_token(task.token)]
        except (ValueError, LookupError, TypeError, AttributeError, ParseError) as error:
            raise NoAnswer(f"cannot read the reply of {self.settings.scheduler}: {error!r}") from None

    def _age_s(self, array: JobArray) -> int:
        try:
            return max(0, int(time.time() - os.path.getmtime(os.path.join(array.folder, SCRIPT_FILE))))
        except OSError:
            return 0
