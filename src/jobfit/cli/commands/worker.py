"""`jobfit worker`"""

from typing import Final

import click

from jobfit.cli.opening import open_queue
from jobfit.cli.output import say
from jobfit.model.text import count_of
from jobfit.operations.admin.worker import end_worker, run_worker
from jobfit.options.shared import CPUS, SIZE


@click.command("worker")
@click.option("--cpus", type=CPUS, help="The pool's CPUs.")
@click.option("--mem", type=SIZE, help="The pool's memory.")
@click.option("--disk", type=SIZE, help="The pool's disk.")
@click.option("--exit-when-idle", is_flag=True, help="Leave when there is nothing more to run.")
@click.option("--once", is_flag=True, help="One round, for cron: read results, start what fits, leave.")
@click.option(
    "--drain", is_flag=True, help="Tell the worker to start no more steps, and leave when its own end."
)
@click.option(
    "--stop", is_flag=True, help="Tell the worker to leave now. Running steps go on, and are picked up later."
)
@click.option("--join", metavar="CLUSTER", help="Lend this allocation or machine to that cluster's steps.")
def command(
    cpus: float | None,
    mem: int | None,
    disk: int | None,
    exit_when_idle: bool,
    once: bool,
    drain: bool,
    stop: bool,
    join: str | None,
) -> None:
    """Run the executor in the foreground.

    `submit` starts one by itself, so this is for setting limits, for a service, or for cron. If a worker
    runs already, it is handed the limits.

    \b
    Examples:
      jobfit worker --cpus 8 --mem 28G
      jobfit worker --stop
      jobfit worker --join hpc
    """
    if exit_when_idle + once + drain + stop + (join is not None) > 1:
        raise click.UsageError("give only one of --exit-when-idle, --once, --drain, --stop and --join.")
    if join is not None and disk:
        raise click.UsageError("--disk does not go with --join, since workspaces are on shared storage.")
    with open_queue() as queue:
        if join is not None:
            from jobfit.operations.admin.joining import join_cluster

            say(f"ran {count_of(join_cluster(queue, join, cpus, mem), 'step')} for {join}")
        elif not (stop or drain):
            stay: Final = "one-round" if once else "while-busy" if exit_when_idle else "always"
            run_worker(queue, stay, cpus, mem, disk)
        elif not (pid := end_worker(queue.store, "stop" if stop else "drain", cpus, mem, disk)):
            say("no worker is running")
        elif stop:
            say("the worker has left; running steps go on, and the next worker picks them up")
        else:
            say(f"the worker (pid {pid}) starts no more steps, and leaves when the running ones have ended")
