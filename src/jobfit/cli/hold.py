"""`jobfit hold`"""

from __future__ import annotations

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of


@click.command("hold")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Keep jobs from starting until they are released.

    A running job finishes its step, and is held before the next.

    \b
    Example:
      jobfit hold --batch 3
    """
    with open_queue() as queue:
        count = queue.set_held(queue.require(ids, batch, everything), held=True)
    say(f"held {count_of(count, 'job')}" if count else "nothing to hold: they have ended or are held already")
