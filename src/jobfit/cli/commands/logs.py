"""`jobfit logs`"""

import sys

import click

from jobfit.cli.display.job_output import Printer
from jobfit.cli.display.messages import Messages
from jobfit.cli.opening import open_queue
from jobfit.cli.output import say
from jobfit.cli.parsing.options import count, tag_option, target_options
from jobfit.model.ids import format_ids, ranges_of
from jobfit.model.states import FAILED
from jobfit.operations.inspect.logs import Stream

_MOST_LOOKED_AT = 20


@click.command("logs")
@target_options
@click.option("--step", metavar="STEP", help="Only this step, by name or number.")
@click.option("--stderr", is_flag=True, help="Standard error instead of standard output.")
@click.option("-f", "--follow", "following", is_flag=True, help="Go on printing until the jobs have ended.")
@click.option("-n", "--tail", type=count(0), metavar="N", help="Only the last N lines of each.")
@tag_option
def command(
    ids: tuple[str, ...],
    batch: int | None,
    name: str | None,
    everything: bool,
    step: str | None,
    stderr: bool,
    following: bool,
    tail: int | None,
    tag: bool,
) -> None:
    """Print jobs' output, in order: that of the latest attempt of each step.

    \b
    Examples:
      jobfit logs last --tag
      jobfit logs 7 --step align --stderr --tail 20
    """
    stream: Stream = "stderr" if stderr else "stdout"
    with open_queue(needs_config=following) as queue:
        target = queue.require(ids, batch, everything, name=name)
        printer = Printer(queue.outputs(target, [stream], step, tail), tag, {stream: sys.stdout.buffer})
        messages = Messages(queue, target)
        for counts in queue.follow(target, start_worker=False, tell=say) if following else ():
            messages.update(counts)
            printer.print()
        printer.print(is_last=True)
        if not (printer.has_printed or stderr):
            failed = queue.job_ids(target.selection._replace(states=FAILED), _MOST_LOOKED_AT)
            if which := format_ids(ranges_of(each for each in failed if queue.log_tail(each).is_stderr)):
                say(f"there is no output, but there are errors: jobfit logs {which} --stderr")
