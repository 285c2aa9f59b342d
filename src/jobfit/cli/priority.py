"""`jobfit priority`"""

from __future__ import annotations

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.options import PRIORITY, target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of


@click.command("priority", context_settings={"ignore_unknown_options": True})  # so that -5 is a number
@target_options
@click.argument("priority", type=PRIORITY)
def command(ids: tuple[str, ...], batch: int | None, everything: bool, priority: int) -> None:
    """Change the priority of jobs. Higher goes first; the default is 0.

    \b
    Examples:
      jobfit priority 7,9 10
      jobfit priority --batch 3 -5
    """
    with open_queue(needs_config=False) as queue:
        count = queue.set_priority(queue.require(ids, batch, everything), priority)
    say(f"gave {count_of(count, 'job')} the priority {priority}")
