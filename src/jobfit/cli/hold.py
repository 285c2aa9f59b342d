"""`jobfit hold`"""

from __future__ import annotations

import click

from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of
from jobfit.operations.queue_control import set_held
from jobfit.operations.targets import require_target
from jobfit.settings.config import load_config
from jobfit.state.presence import wake_worker
from jobfit.state.store import open_store


@click.command("hold")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Keep jobs from starting until they are released.

    A running job finishes its step, and is held before the next.

    \b
    Example:
      jobfit hold --batch 3
    """
    config = load_config()
    with open_store() as store:
        count = set_held(store, config, require_target(store, ids, batch, everything), held=True)
        wake_worker(store.layout)
    say(f"held {count_of(count, 'job')}" if count else "nothing to hold: they have ended or are held already")
