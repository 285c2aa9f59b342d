"""Waits for a command's jobs, and feeds their progress to the dashboard or to plain messages."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from jobfit.cli.display.job_output import Printer
from jobfit.cli.output import print_json, say
from jobfit.cli.wait.messages import Messages
from jobfit.operations.inspect.status import Status
from jobfit.operations.inspect.transcript import Transcript
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.targets import Target
from jobfit.operations.wait.following import WaitResult, follow, making_room, outcome_of


class Waiting(NamedTuple):
    queue: OpenQueue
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

    def finish(self) -> WaitResult:
        """Waits until the jobs have ended, and tells how they did."""
        queue, target = self.queue, self.target
        prints = self.prints or self.tag or bool(self.echo and target.single_id and not self.quiet)
        printer = Printer(Transcript(queue.store, target, ("stdout", "stderr")), self.tag) if prints else None
        with contextlib.closing(self._display(prints)) as display, making_room(queue.store):
            for counts in follow(queue, target, display.tell, self.timeout_s, self.start_worker):
                if printer:
                    printer.print()
                display.update(counts)
            if printer:
                printer.print(is_last=True)
        outcome = outcome_of(queue.store, target, self.ended_since, queue.opened_at)
        if self.json_with is not None:
            status = Status(queue.store, queue.config)
            print_json({**self.json_with, **status.summary(target)}, status.jobs(target))
        if outcome.exit_code or not self.quiet:
            for note in outcome.notes:
                say(note)
            display.conclude(outcome)
        return outcome

    def _display(self, prints: bool) -> Messages:
        if sys.stderr.isatty() and not (prints or self.quiet):
            from jobfit.cli.wait.dashboard import Dashboard

            dashboard = Dashboard(self.queue, self.target, self.ended_since)
            if dashboard.screen.can_redraw:
                return dashboard
        return Messages(self.queue, self.target, is_echoed=prints)
