"""`jobfit status`"""

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.output import print_json
from jobfit.model.states import STATES, State
from jobfit.operations.catch_up import catch_up
from jobfit.operations.inspect.status import Status
from jobfit.operations.targets import find_target
from jobfit.options.shared import job_options, json_option


@click.command("status")
@job_options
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
    name: str | None,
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
    with open_queue() as queue:
        catch_up(queue.store, queue.config)
        target = find_target(queue.store, ids, batch, name)
        if as_json:
            status = Status(queue.store, queue.config)
            print_json(status.summary(target), None if summary else status.jobs(target, states))
            return
        from jobfit.cli.status.view import StatusView

        view = StatusView(queue, target, states, everything, summary)
        view.watch() if watch else view.show()
