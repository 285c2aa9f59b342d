"""What a command shows while it waits for jobs, and when they have ended."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from jobfit.cli.output import print_json, say
from jobfit.cli.views.messages import Messages
from jobfit.operations.facade import Queue
from jobfit.operations.targets import Target
from jobfit.operations.wait import WaitResult


class Waiting(NamedTuple):
    queue: Queue
    target: Target
    start_worker: bool = True
    timeout_s: float | None = None
    ended_since: float | None = None
    json_with: Mapping[str, Any] | None = None
    """Print the jobs' status at the end, as JSON with these further keys."""
    echo: bool = False
    """Copy a single job's output to ours."""

    def run(self) -> int:
        """Returns the exit code."""
        return self.finish().exit_code

    def finish(self) -> WaitResult:
        job_id = self.target.single_id if self.echo else None
        streams = {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}
        readers = {self.queue.logs(job_id, name): streams[name] for name in ("stdout", "stderr") if job_id}
        with contextlib.closing(self._display(job_id)) as display, self.queue.making_room():
            for counts in self.queue.follow(
                self.target, self.timeout_s, self.start_worker, tell=display.tell
            ):
                for reader, stream in readers.items():
                    stream.writelines(reader.read())
                    stream.flush()
                display.update(counts)
        outcome = self.queue.outcome(self.target, self.ended_since)
        if self.json_with is not None:
            status = self.queue.status()
            print_json({**self.json_with, **status.summary(self.target)}, status.jobs(self.target))
        for note in outcome.notes:
            say(note)
        display.conclude(outcome)
        return outcome

    def _display(self, echoed_job: int | None) -> Messages:
        if sys.stderr.isatty() and not echoed_job:
            from jobfit.cli.views.progress import Progress

            progress = Progress(self.queue, self.target, self.ended_since)
            if progress.screen.can_redraw:
                return progress
        return Messages(self.queue, self.target, is_echoed=bool(echoed_job))
