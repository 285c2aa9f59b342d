"""`jobfit status`"""

from __future__ import annotations

import click

from jobfit.cli.options import batch_option, ids_argument, json_option
from jobfit.cli.output import print_json
from jobfit.hosts.opening import open_store
from jobfit.model.states import STATES, State
from jobfit.operations.catch_up import catch_up
from jobfit.operations.status import Status
from jobfit.operations.targets import find_target
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process


@click.command("status")
@ids_argument
@batch_option
@click.option(
    "--state",
    "states",
    type=click.Choice(STATES),
    multiple=True,
    metavar="STATE",
    help=f"List the jobs in this state: {', '.join(STATES)}. Repeatable.",
)
@click.option("--all", "everything", is_flag=True, help="List every job, not a screenful.")
@click.option("--summary", is_flag=True, help="Leave out the jobs.")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@json_option
def command(
    ids: tuple[str, ...],
    batch: int | None,
    states: tuple[State, ...],
    everything: bool,
    summary: bool,
    watch: bool,
    as_json: bool,
) -> None:
    """Show what runs, what waits and why, and what failed and why.

    With IDS, show those jobs' steps and attempts, and the end of a failure's log.

    \b
    Examples:
      jobfit status --watch
      jobfit status 7
      jobfit status --json --state failed
    """
    if watch and (as_json or everything):
        raise click.UsageError("--watch shows a screenful of text, so it goes with neither --json nor --all.")
    config = load_config(this_process())
    with open_store(this_process()) as store:
        catch_up(store, config)
        target = find_target(store, ids, batch)
        if as_json:
            status = Status(store, config)
            print_json(status.summary(target), None if summary else status.jobs(target, states))
            return
        from jobfit.cli.views.status import StatusView

        view = StatusView(store, config, target, states, everything, summary)
        view.watch() if watch else view.show()
