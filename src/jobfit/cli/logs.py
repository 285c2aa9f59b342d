"""`jobfit logs`"""

import sys

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.options import count
from jobfit.model.errors import InputError


@click.command("logs")
@click.argument("job", metavar="ID")
@click.option("--step", metavar="STEP", help="Only this step, by name or number.")
@click.option("--stderr", is_flag=True, help="Standard error instead of standard output.")
@click.option("-f", "--follow", "following", is_flag=True, help="Go on printing until the job has ended.")
@click.option("-n", "--tail", type=count(0), metavar="N", help="Only the last N lines.")
def command(job: str, step: str | None, stderr: bool, following: bool, tail: int | None) -> None:
    """Print a job's output: that of the latest attempt of each step.

    \b
    Example:
      jobfit logs 7 --step align --stderr --tail 20
    """
    with open_queue(needs_config=following) as queue:
        target = queue.find([job])
        if target.single_id is None:
            raise InputError(f"`logs` takes one job id, not {job}.")
        reader = queue.logs(target.single_id, "stderr" if stderr else "stdout", step)
        if tail is not None:
            reader.skip_to_last(tail)
        for _ in queue.follow(target, start_worker=False) if following else [None]:
            sys.stdout.buffer.writelines(reader.read())
            sys.stdout.buffer.flush()
