"""What a command that waits says in a log, in cron's mail, or around a job's own output: a few lines."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping

from jobfit.cli.output import describe_counts, say
from jobfit.model.ids import format_ids, ranges_of
from jobfit.model.states import RESUMABLE, UNSUCCESSFUL, State
from jobfit.model.text import printable
from jobfit.operations.logs import last_lines
from jobfit.operations.status import Status
from jobfit.operations.targets import Target
from jobfit.operations.wait import Outcome
from jobfit.queue.attempts import attempts_of
from jobfit.queue.jobs import get_job, select_ids
from jobfit.queue.store import Store
from jobfit.settings.config import Config

_FAILURES_SHOWN = 5
_LINES_SHOWN = 5
_MOST_IDS = 1000
_EXPLAIN_AFTER_S = 2.0


class Messages:
    def __init__(self, store: Store, config: Config, target: Target, is_echoed: bool = False) -> None:
        self._store = store
        self._config = config
        self._target = target
        self._is_echoed = is_echoed
        self._told_of: set[str] = set()
        self._explain_at = time.monotonic() + _EXPLAIN_AFTER_S

    def update(self, counts: Mapping[State, int]) -> None:
        if "held" in counts and "held" not in self._told_of:
            self._told_of.add("held")
            self.tell(
                f"{counts['held']:,} held, until you run `jobfit release {self._held_jobs(counts['held'])}`"
            )
        if self._is_echoed and "waiting" in counts:
            self._explain_silence()
        else:
            self._explain_at = time.monotonic() + _EXPLAIN_AFTER_S

    def tell(self, message: str) -> None:
        self.close()
        say(message)

    def close(self) -> None:
        """Take away what is being redrawn, if anything."""

    def conclude(self, outcome: Outcome) -> None:
        store, target = self._store, self._target
        resumable = select_ids(store, outcome.covered._replace(states=RESUMABLE), _MOST_IDS)
        shown = resumable or select_ids(store, outcome.covered._replace(states=UNSUCCESSFUL), _FAILURES_SHOWN)
        for job_id in shown[:_FAILURES_SHOWN]:
            self._tell_of_failure(job_id)
        if not target.single_id:
            say(describe_counts(outcome.counts))
        if resumable:
            which = f"--batch {target.batch}" if target.batch and len(resumable) > 1 else None
            which = which or ("--failed" if len(resumable) == _MOST_IDS else format_ids(ranges_of(resumable)))
            say(f"to go on, run `jobfit resume {which}`")

    def _held_jobs(self, count: int) -> str:
        target = self._target
        if count <= _MOST_IDS:
            return format_ids(ranges_of(select_ids(self._store, target.selection._replace(states=("held",)))))
        return f"--batch {target.batch}" if target.batch else format_ids(target.ranges) or "--all"

    def _explain_silence(self) -> None:
        if time.monotonic() < self._explain_at or not sys.stderr.isatty():
            return
        self._explain_at = time.monotonic() + _EXPLAIN_AFTER_S
        for job in Status(self._store, self._config).jobs(self._target, ("waiting",)):
            if job["reason"] not in self._told_of:
                self._told_of.add(job["reason"])
                say(f"job {job['id']} is waiting: {job['detail'] or job['reason']}")

    def _tell_of_failure(self, job_id: int) -> None:
        job = get_job(self._store, job_id)
        step = f" at step {job.next_step.name}" if job.spec.workspace and job.step < len(job.steps) else ""
        detail = Status(self._store, self._config).job(job)["detail"]
        say(f"job {job.id} ({job.name}) {job.state}{step}" + (f": {detail}" if detail else ""))
        attempts = attempts_of(self._store, job.id) if job.state == "failed" and not self._is_echoed else []
        for line in last_lines(self._store.layout, attempts[-1], _LINES_SHOWN) if attempts else ():
            print(f"    {printable(line)}", file=sys.stderr)
