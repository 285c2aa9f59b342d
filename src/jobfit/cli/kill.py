"""`jobfit kill`"""

from __future__ import annotations

import click

from jobfit.cli.options import target_options
from jobfit.cli.output import say
from jobfit.hosts.opening import open_store
from jobfit.model.text import count_of
from jobfit.operations.kill import kill
from jobfit.operations.targets import require_target
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process


@click.command("kill")
@target_options
def command(ids: tuple[str, ...], batch: int | None, everything: bool) -> None:
    """End waiting or running jobs, with all their processes.

    They get TERM, a grace time, then KILL. It returns when they are gone, and they can be resumed.

    \b
    Example:
      jobfit kill 7,9-12
    """
    config = load_config(this_process())
    with open_store(this_process()) as store:
        count = kill(store, config, require_target(store, ids, batch, everything))
    say(f"killed {count_of(count, 'job')}" if count else "nothing to kill: no such job is unfinished")
