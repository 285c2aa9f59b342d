"""Waits for a command's jobs, and feeds their progress to the dashboard or to plain messages."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

from jobfit.cli.display.job_output import Printer
from jobfit.cli.output import print_json, say
from jobfit.cli.wait.messages import Messages
from jobfit.operations.inspect.status import Status
from jobfit.operations.inspect.transcript import Transcript
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.targets import Target
from jobfit.operations.wait.following import WaitResult, follow, making_room, outcome_of


def wait_for(
    queue: OpenQueue,
    target: Target,
    *,
    start_worker: bool = True,
    timeout_s: float | None = None,
    ended_since: float | None = None,
    json_with: Mapping[str, Any] | None = None,
    prints: bool = False,
    tag: bool = False,
    quiet: bool = False,
) -> WaitResult:
    """Waits until the jobs have ended, and tells how they did.

    With `prints`, it copies their output to ours. With `json_with`, it prints their status at the end, as
    JSON with those further keys.
    """
    printer = Printer(Transcript(queue.store, target, ("stdout", "stderr")), tag) if prints else None
    display = Messages(queue, target, is_echoed=prints)
    if sys.stderr.isatty() and not (prints or quiet):
        from jobfit.cli.wait.dashboard import Dashboard

        if (dashboard := Dashboard(queue, target, ended_since)).screen.can_redraw:
            display = dashboard
    with contextlib.closing(display), making_room(queue.store):
        for counts in follow(queue, target, display.tell, timeout_s, start_worker):
            if printer:
                printer.print()
            display.update(counts)
        if printer:
            printer.print(is_last=True)
    outcome = outcome_of(queue.store, target, ended_since, queue.opened_at)
    if json_with is not None:
        status = Status(queue.store, queue.config)
        print_json({**json_with, **status.summary(target)}, status.jobs(target))
    if outcome.exit_code or not quiet:
        for note in outcome.notes:
            say(note)
        display.conclude(outcome)
    return outcome
