"""`jobfit priority`"""

from __future__ import annotations

import click

from jobfit.cli.options import PRIORITY, target_options
from jobfit.cli.output import say
from jobfit.hosts.opening import open_store
from jobfit.model.text import count_of
from jobfit.operations.queue_control import set_priority
from jobfit.operations.targets import require_target
from jobfit.queue.worker_lock import wake_worker
from jobfit.system.caller import this_process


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
    with open_store(this_process()) as store:
        count = set_priority(store, require_target(store, ids, batch, everything), priority)
        wake_worker(store.layout)
    say(f"gave {count_of(count, 'job')} the priority {priority}")
