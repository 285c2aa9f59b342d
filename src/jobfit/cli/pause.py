"""`jobfit pause`"""

from __future__ import annotations

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of


@click.command("pause")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Suspend running jobs until they are unpaused.

    They keep their memory and their grant. Their --time limit stands still, but a cluster's does not.

    \b
    Example:
      jobfit pause --all
    """
    with open_queue() as queue:
        target = queue.require(ids, batch, everything)
        paused = queue.pause(target)
        counts = queue.counts(target)
    say(
        f"paused {count_of(len(paused), 'job')}"
        if paused
        else "nothing to pause: no such job is running here"
    )
    if queue.layout.is_shared and counts.get("running"):
        say(f"left {count_of(counts['running'], 'job')} running; pause a job on the host that started it")
    if counts.get("waiting"):
        say(f"{count_of(counts['waiting'], 'waiting job')} may still start; `jobfit hold` prevents that")
    queue.pause_own_job(paused)
