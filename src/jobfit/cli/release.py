"""`jobfit release`"""

from __future__ import annotations

import click

from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.hosts.opening import open_store
from jobfit.model.text import count_of
from jobfit.operations.queue_control import set_held
from jobfit.operations.targets import require_target
from jobfit.queue.worker_lock import ensure_worker
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process


@click.command("release")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Let held jobs start.

    \b
    Example:
      jobfit release 7-12
    """
    config = load_config(this_process())
    with open_store(this_process()) as store:
        if count := set_held(store, config, require_target(store, ids, batch, everything), held=False):
            ensure_worker(store)
    say(f"released {count_of(count, 'job')}" if count else "nothing to release: none of them is held")
