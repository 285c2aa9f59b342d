"""`jobfit release`"""

from __future__ import annotations

import click

from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.model.text import count_of
from jobfit.operations.queue_control import set_held
from jobfit.operations.targets import require_target
from jobfit.operations.workers import ensure_worker
from jobfit.settings.config import load_config
from jobfit.state.store import open_store


@click.command("release")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Let held jobs start.

    \b
    Example:
      jobfit release 7-12
    """
    config = load_config()
    with open_store() as store:
        if count := set_held(store, config, require_target(store, ids, batch, everything), held=False):
            ensure_worker(store.layout)
    say(f"released {count_of(count, 'job')}" if count else "nothing to release: none of them is held")
