"""`jobfit kill`"""

from __future__ import annotations

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of


@click.command("kill")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """End waiting or running jobs, with all their processes.

    They get TERM, a grace time, then KILL. It returns when they are gone, and they can be resumed.

    \b
    Example:
      jobfit kill 7,9-12
    """
    with open_queue() as queue:
        count = queue.kill(queue.require(ids, batch, everything))
    say(f"killed {count_of(count, 'job')}" if count else "nothing to kill: no such job is unfinished")
