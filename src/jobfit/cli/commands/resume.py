"""`jobfit resume`"""

import sys
from typing import Any

import click

from jobfit.cli.display.waiting import Waiting
from jobfit.cli.opening import open_queue
from jobfit.cli.output import print_json, say
from jobfit.cli.parsing.options import (
    TIME,
    batch_option,
    ids_argument,
    json_option,
    need_options,
    param_option,
    quiet_option,
    take_need,
)
from jobfit.model.errors import InputError
from jobfit.model.ids import merge_ranges, ranges_of
from jobfit.model.text import count_of
from jobfit.model.units import format_duration
from jobfit.operations.control.requeue import Changes
from jobfit.operations.control.resume import Resumed
from jobfit.operations.targets import Target

_WEEK_S = 7 * 86400.0
_NOTICES_SHOWN = 10


@click.command("resume")
@ids_argument
@batch_option
@click.option("--failed", is_flag=True, help="Every job that failed or was lost recently.")
@click.option("--since", "since_s", type=TIME, help="With --failed, how recently. Default: 7d.")
@click.option("--from", "from_step", metavar="STEP", help="Go back to this step, by name or number.")
@need_options
@param_option
@click.option("--wait", is_flag=True, help="Return when they, and the jobs that they free, have ended.")
@json_option
@quiet_option
@click.option("--no-worker", is_flag=True, help="Do not start a worker.")
def command(
    ids: tuple[str, ...], batch: int | None, name: str | None, as_json: bool, quiet: bool, **options: Any
) -> int:
    """Continue failed, killed and lost jobs at their first unfinished step.

    The jobs that they blocked wait for them again. Prints the ids of the resumed jobs.

    \b
    Examples:
      jobfit resume --failed --wait
      jobfit resume 7 --from sort --mem 8G
    """
    changes, within_s = take_changes(options)
    failed, start_worker = options["failed"], not options["no_worker"]
    with open_queue() as queue:
        named = queue.to_change(queue.require(ids, batch, failed, "--failed", name=name))
        resumed = queue.resume(named, changes, within_s, start_worker)
        if not quiet:
            _tell(resumed, within_s)
        fields = {"ids": resumed.ids, "freed": resumed.freed}
        if not (as_json or quiet):
            sys.stdout.writelines(f"{job_id}\n" for job_id in resumed.ids)
            sys.stdout.flush()
        # Named jobs count even if they needed no resuming: success must mean that they all succeeded.
        awaited = merge_ranges(
            [*ranges_of([*resumed.ids, *resumed.freed]), *(() if failed else named.ranges)]
        )
        if options["wait"] and awaited:
            target = named if awaited == list(named.ranges) else Target(awaited)
            return Waiting(
                queue, target, start_worker, json_with=fields if as_json else None, quiet=quiet
            ).run()
    if as_json:
        print_json(fields)
    return 0


def take_changes(options: dict[str, Any]) -> tuple[Changes, float | None]:
    """Also returns how recent a failure has to be, if --failed is given."""
    failed, since_s = options["failed"], options["since_s"]
    if since_s is not None and not failed:
        raise InputError("--since goes with --failed.")
    changes = Changes(options["from_step"], take_need(options), options["params"], options["kind"])
    return changes, (_WEEK_S if since_s is None else since_s) if failed else None


def _tell(resumed: Resumed, within_s: float | None) -> None:
    for notice in resumed.notices[:_NOTICES_SHOWN]:
        say(notice)
    message = f"resumed {count_of(len(resumed.ids), 'job')}"
    if within_s is not None:
        message += f" that failed or got lost in the last {format_duration(within_s)}"
    if resumed.freed:
        message += f", which frees {len(resumed.freed):,} more"
    say(
        message
        + (f"; left out {count_of(resumed.too_old, 'older one')} (see --since)" if resumed.too_old else "")
    )
