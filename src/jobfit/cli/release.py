"""`jobfit release`"""

from __future__ import annotations

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of


@click.command("release")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Let held jobs start.

    \b
    Example:
      jobfit release 7-12
    """
    with open_queue() as queue:
        count = queue.set_held(queue.require(ids, batch, everything), held=False)
    say(f"released {count_of(count, 'job')}" if count else "nothing to release: none of them is held")
