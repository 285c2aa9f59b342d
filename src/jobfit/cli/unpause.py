"""`jobfit unpause`"""

from __future__ import annotations

import click

from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of
from jobfit.operations.pause import unpause
from jobfit.operations.targets import require_target
from jobfit.operations.workers import ensure_worker
from jobfit.settings.config import load_config
from jobfit.state.store import open_store


@click.command("unpause")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Let paused jobs go on.

    \b
    Example:
      jobfit unpause 7
    """
    config = load_config()
    with open_store() as store:
        if count := unpause(store, config, require_target(store, ids, batch, everything)):
            ensure_worker(store.layout)
    say(f"unpaused {count_of(count, 'job')}" if count else "nothing to unpause: no such job is paused here")
