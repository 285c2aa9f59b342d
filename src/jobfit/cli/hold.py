"""`jobfit hold`"""

from __future__ import annotations

import click

from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.hosts.opening import open_store
from jobfit.model.text import count_of
from jobfit.operations.queue_control import set_held
from jobfit.operations.targets import require_target
from jobfit.queue.worker_lock import wake_worker
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process


@click.command("hold")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Keep jobs from starting until they are released.

    A running job finishes its step, and is held before the next.

    \b
    Example:
      jobfit hold --batch 3
    """
    config = load_config(this_process())
    with open_store(this_process()) as store:
        count = set_held(store, config, require_target(store, ids, batch, everything), held=True)
        wake_worker(store.layout)
    say(f"held {count_of(count, 'job')}" if count else "nothing to hold: they have ended or are held already")
