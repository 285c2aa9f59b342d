"""`jobfit status`"""

from __future__ import annotations

import click

from jobfit.cli.options import batch_option, ids_argument, json_option
from jobfit.cli.output import describe_counts, print_json
from jobfit.model.states import STATES, State
from jobfit.model.text import printable
from jobfit.operations.status import Status
from jobfit.operations.targets import find_target
from jobfit.operations.workers import catch_up
from jobfit.settings.config import load_config
from jobfit.state.store import open_store


@click.command("status")
@ids_argument
@batch_option
@click.option("--state", "states", type=click.Choice(STATES), multiple=True, help="Only jobs in this state.")
@click.option("--all", "everything", is_flag=True, help="List every job, not a screenful.")
@click.option("--summary", is_flag=True, help="Leave out the jobs.")
@json_option
def command(
    ids: tuple[str, ...],
    batch: int | None,
    states: tuple[State, ...],
    everything: bool,
    summary: bool,
    as_json: bool,
) -> None:
    """Show what runs, what waits and why, and what failed and why.

    \b
    Examples:
      jobfit status
      jobfit status --json --state failed
    """
    config = load_config()
    with open_store() as store:
        catch_up(store, config)
        target, status = find_target(store, ids, batch), Status(store, config)
        if as_json:
            print_json(status.summary(target), None if summary else status.jobs(target, states))
            return
        print(describe_counts(target.counts(store)))
        for job in () if summary else status.jobs(target, states):
            print(printable(f"{job['id']:>6}  {job['state']:8} {job['name']}  {job['detail'] or ''}"))
