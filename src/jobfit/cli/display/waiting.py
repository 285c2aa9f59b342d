"""What a command shows while it waits for jobs, and when they have ended."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from jobfit.cli.display.job_output import Printer
from jobfit.cli.display.messages import Messages
from jobfit.cli.output import print_json, say
from jobfit.operations.facade import Queue
from jobfit.operations.targets import Target
from jobfit.operations.wait.following import WaitResult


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
    prints: bool = False
    """Copy every job's."""
    tag: bool = False
    quiet: bool = False

    def run(self) -> int:
        """Returns the exit code."""
        return self.finish().exit_code

    def finish(self) -> WaitResult:
        prints = self.prints or self.tag or bool(self.echo and self.target.single_id and not self.quiet)
        printer = Printer(self.queue.outputs(self.target, ("stdout", "stderr")), self.tag) if prints else None
        with contextlib.closing(self._display(prints)) as display, self.queue.making_room():
            for counts in self.queue.follow(
                self.target, self.timeout_s, self.start_worker, tell=display.tell
            ):
                if printer:
                    printer.print()
                display.update(counts)
            if printer:
                printer.print(is_last=True)
        outcome = self.queue.outcome(self.target, self.ended_since)
        if self.json_with is not None:
            status = self.queue.status()
            print_json({**self.json_with, **status.summary(self.target)}, status.jobs(self.target))
        if outcome.exit_code or not self.quiet:
            for note in outcome.notes:
                say(note)
            display.conclude(outcome)
        return outcome

    def _display(self, prints: bool) -> Messages:
        if sys.stderr.isatty() and not (prints or self.quiet):
            from jobfit.cli.display.progress import Progress

            progress = Progress(self.queue, self.target, self.ended_since)
            if progress.screen.can_redraw:
                return progress
        return Messages(self.queue, self.target, is_echoed=prints)
