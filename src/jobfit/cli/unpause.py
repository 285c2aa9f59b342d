"""`jobfit unpause`"""

from __future__ import annotations

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of


@click.command("unpause")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Let paused jobs go on.

    \b
    Example:
      jobfit unpause 7
    """
    with open_queue() as queue:
        count = queue.unpause(queue.require(ids, batch, everything))
    say(f"unpaused {count_of(count, 'job')}" if count else "nothing to unpause: no such job is paused here")
