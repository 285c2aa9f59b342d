"""`jobfit worker`"""

from __future__ import annotations

import time

import click

from jobfit.cli.options import CPUS, SIZE
from jobfit.cli.output import say
from jobfit.hosts.opening import open_store
from jobfit.operations.workers import tell_worker, wait_for_worker_to_leave
from jobfit.queue.worker_lock import Instructions, Mode, take_worker_lock
from jobfit.settings.config import load_config
from jobfit.settings.pool import find_pool
from jobfit.system.caller import this_process
from jobfit.worker.logfile import start_logging
from jobfit.worker.loop import Stay, Worker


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
def command(
    cpus: float | None,
    mem: int | None,
    disk: int | None,
    exit_when_idle: bool,
    once: bool,
    drain: bool,
    stop: bool,
) -> None:
    """Run the executor in the foreground.

    `submit` starts one by itself, so this is for setting limits, for a service, or for cron. If a worker
    runs already, it is handed the limits.

    \b
    Examples:
      jobfit worker --cpus 8 --mem 28G
      jobfit worker --stop
    """
    if exit_when_idle + once + drain + stop > 1:
        raise click.UsageError("give only one of --exit-when-idle, --once, --drain and --stop.")
    mode: Mode = "stop" if stop else "drain" if drain else "run"
    stay: Stay = "one-round" if once else "while-busy" if exit_when_idle else "always"
    config, wishes = load_config(this_process()), Instructions(mode, cpus, mem, disk)
    with open_store(this_process()) as store:
        # A worker that is just coming or going holds the post without answering.
        while not (pid := tell_worker(store, wishes)):
            if mode != "run":
                say("no worker is running")
                return
            if post := take_worker_lock(store.layout):
                start_logging(store.layout, to_terminal=not once)
                Worker(store, post, stay, wishes).run()
                return
            time.sleep(0.02)
        if stop:
            wait_for_worker_to_leave(store.layout, pid)
            say("the worker has left; running steps go on, and the next worker picks them up")
        elif drain:
            say(f"the worker (pid {pid}) starts no more steps, and leaves when the running ones have ended")
        else:
            has_limits = bool(cpus or mem or disk)
            for notice in find_pool(wishes.over(config.pool), with_gpus=False).notices if has_limits else ():
                say(notice)
            say(f"a worker is already running (pid {pid})" + "; it was handed the limits" * has_limits)
