"""`jobfit logs`"""

from __future__ import annotations

import sys

import click

from jobfit.cli.options import count
from jobfit.hosts.opening import open_store
from jobfit.model.errors import InputError
from jobfit.operations.logs import LogReader
from jobfit.operations.targets import find_target, step_named
from jobfit.operations.wait import follow
from jobfit.queue.jobs import get_job
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process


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
    with open_store(this_process()) as store:
        target = find_target(store, [job])
        if target.single_id is None:
            raise InputError(f"`logs` takes one job id, not {job}.")
        index = None if step is None else step_named(get_job(store, target.single_id), step)
        reader = LogReader(store, target.single_id, "stderr" if stderr else "stdout", index)
        if tail is not None:
            reader.skip_to_last(tail)
        for _ in (
            follow(store, load_config(this_process()), target, start_worker=False) if following else [None]
        ):
            sys.stdout.buffer.writelines(reader.read())
            sys.stdout.buffer.flush()
