"""`jobfit run-local`"""

from __future__ import annotations

import signal
from typing import Any

import click

from jobfit.cli.output import print_json, say
from jobfit.cli.submit import queue, receipt_as_json
from jobfit.cli.submit_options import CONTEXT, read_submission, submit_options
from jobfit.cli.waiting import Waiting
from jobfit.hosts.opening import open_store
from jobfit.model.plan import LOCAL
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process


@click.command("run-local", context_settings=CONTEXT)
@submit_options
def command(wait: bool, dry_run: bool, as_json: bool, no_worker: bool, **options: Any) -> int:
    """Run commands or a protocol here, in the foreground.

    It takes the arguments of `submit`, ignores any cluster, and shares the pool with other jobs. Ctrl-C
    kills its jobs and leaves them resumable. A single job's output is shown as it comes.

    \b
    Examples:
      jobfit run-local --protocol call.toml --samples samples.csv
      ls *.fq | sed 's/^/gzip /' | jobfit run-local --commands -
    """
    config, submission = load_config(this_process()), read_submission(options)._replace(cluster=LOCAL)
    if dry_run:
        from jobfit.cli.dry_run import print_dry_run

        return print_dry_run(config, submission, as_json)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_store(this_process()) as store:
        receipt = queue(store, config, submission, no_worker, is_awaited=True)
        extra = receipt_as_json(receipt) if as_json else None
        if not receipt.batch:
            if extra:
                print_json(extra)
            return 0
        try:
            return Waiting(
                store, config, receipt.target, not no_worker, json_with=extra, echo=not as_json
            ).run()
        except (KeyboardInterrupt, BrokenPipeError):
            if receipt.is_new:
                from jobfit.operations.kill import kill

                kill(store, config, receipt.target)
                say(f"interrupted; to go on, run `jobfit resume --batch {receipt.batch.id} --wait`")
            raise
