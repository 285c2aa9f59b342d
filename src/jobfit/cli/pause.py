"""`jobfit pause`"""

from __future__ import annotations

import click

from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.hosts.opening import open_store
from jobfit.model.text import count_of
from jobfit.operations.pause import pause, pause_this_job
from jobfit.operations.targets import require_target
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process


@click.command("pause")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """Suspend running jobs until they are unpaused.

    They keep their memory and their grant. Their --time limit stands still, but a cluster's does not.

    \b
    Example:
      jobfit pause --all
    """
    config = load_config(this_process())
    with open_store(this_process()) as store:
        target = require_target(store, ids, batch, everything)
        paused = pause(store, config, target)
        counts = target.counts(store)
    say(
        f"paused {count_of(len(paused), 'job')}"
        if paused
        else "nothing to pause: no such job is running here"
    )
    if store.layout.is_shared and counts.get("running"):
        say(f"left {count_of(counts['running'], 'job')} running; pause a job on the host that started it")
    if counts.get("waiting"):
        say(f"{count_of(counts['waiting'], 'waiting job')} may still start; `jobfit hold` prevents that")
    pause_this_job(store, paused)
