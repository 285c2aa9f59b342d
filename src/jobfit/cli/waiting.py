"""What a command shows while it waits for jobs, and when they have ended."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from jobfit.cli.output import describe_counts, print_json, say
from jobfit.model.ids import format_ids, ranges_of
from jobfit.model.states import RESUMABLE, UNSUCCESSFUL
from jobfit.model.text import printable
from jobfit.operations.logs import LogReader, last_lines
from jobfit.operations.status import Status
from jobfit.operations.targets import Target
from jobfit.operations.wait import Outcome, follow, outcome_of
from jobfit.settings.config import Config
from jobfit.state.attempts import attempts_of
from jobfit.state.jobs import get_job, select_ids
from jobfit.state.store import Store

_FAILURES_SHOWN = 5
_LINES_SHOWN = 5


class Waiting(NamedTuple):
    store: Store
    config: Config
    target: Target
    start_worker: bool = True
    timeout_s: float | None = None
    ended_since: float | None = None
    json_with: Mapping[str, Any] | None = None
    """Print the jobs' status at the end, as JSON with these further keys."""
    echo: bool = False
    """Copy a single job's output to ours."""

    def run(self) -> int:
        """The exit code."""
        return self.finish().exit_code

    def finish(self) -> Outcome:
        job_id = self.target.single_id if self.echo else None
        streams = {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}
        readers = {
            LogReader(self.store, job_id, name): streams[name] for name in ("stdout", "stderr") if job_id
        }
        told_of_held = False
        for counts in follow(self.store, self.config, self.target, self.timeout_s, self.start_worker):
            for reader, stream in readers.items():
                stream.writelines(reader.read())
                stream.flush()
            if "held" in counts and not told_of_held:
                held = select_ids(self.store, self.target.selection._replace(states=("held",)), 1000)
                say(f"{counts['held']:,} held, until you run `jobfit release {format_ids(ranges_of(held))}`")
                told_of_held = True
        outcome = outcome_of(self.store, self.target, self.ended_since)
        self._report(outcome, show_logs=not readers)
        return outcome

    def _report(self, outcome: Outcome, show_logs: bool) -> None:
        status = Status(self.store, self.config)
        if self.json_with is not None:
            print_json({**self.json_with, **status.summary(self.target)}, status.jobs(self.target))
        resumable = select_ids(self.store, outcome.covered._replace(states=RESUMABLE), 1000)
        shown = resumable or select_ids(
            self.store, outcome.covered._replace(states=UNSUCCESSFUL), _FAILURES_SHOWN
        )
        for job in (get_job(self.store, job_id) for job_id in shown[:_FAILURES_SHOWN]):
            step = (
                f" at step {job.next_step.name}" if job.spec.workspace and job.step < len(job.steps) else ""
            )
            detail = status.job(job)["detail"]
            say(f"job {job.id} ({job.name}) {job.state}{step}" + (f": {detail}" if detail else ""))
            attempts = attempts_of(self.store, job.id) if show_logs and job.state == "failed" else []
            for line in last_lines(self.store.layout, attempts[-1], _LINES_SHOWN) if attempts else ():
                print(f"    {printable(line)}", file=sys.stderr)
        if not self.target.single_id:
            say(describe_counts(outcome.counts))
        if resumable:
            which = f"--batch {self.target.batch}" if self.target.batch and len(resumable) > 1 else None
            say(f"to go on, run `jobfit resume {which or format_ids(ranges_of(resumable))}`")
