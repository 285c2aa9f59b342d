"""`jobfit submit`"""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from jobfit.cli.output import print_json, say
from jobfit.cli.submit_options import CONTEXT, read_submission, submit_options
from jobfit.hosts.opening import open_store
from jobfit.model.text import as_unicode
from jobfit.operations.submission import Submission
from jobfit.operations.submit import Receipt, queue_host, submit
from jobfit.queue.store import Store
from jobfit.queue.worker_lock import ensure_worker, wake_worker
from jobfit.settings.config import Config, load_config
from jobfit.settings.pool import find_pool
from jobfit.system.caller import this_process


@click.command("submit", context_settings=CONTEXT)
@submit_options
def command(wait: bool, dry_run: bool, as_json: bool, no_worker: bool, **options: Any) -> int:
    """Queue commands or a protocol, and print the job ids.

    Everything is checked first: all jobs are queued, or none. A worker starts by itself.

    \b
    Examples:
      jobfit submit -- bwa index ref.fa
      jobfit submit --after 1 --protocol call.toml --samples samples.csv --out results
      jobfit submit --sweep lr=0.1,0.01 --sweep seed=1..5 -- python train.py {lr} {seed}
    """
    config, submission = load_config(this_process()), read_submission(options)
    if dry_run:
        from jobfit.cli.dry_run import print_dry_run

        return print_dry_run(config, submission, as_json)
    with open_store(this_process(), create=queue_host() is None) as store:
        receipt = queue(store, config, submission, no_worker)
        if not as_json:
            sys.stdout.writelines(f"{job_id}\n" for job_id in receipt.ids)
            sys.stdout.flush()
        if wait and receipt.batch:
            from jobfit.cli.waiting import Waiting

            extra = receipt_as_json(receipt) if as_json else None
            return Waiting(store, config, receipt.target, start_worker=not no_worker, json_with=extra).run()
    if as_json:
        print_json(receipt_as_json(receipt))
    return 0


def queue(
    store: Store, config: Config, submission: Submission, no_worker: bool, is_awaited: bool = False
) -> Receipt:
    request = submission.request
    # A worker can be getting ready while a long list is read.
    is_early = is_awaited and not no_worker and bool(request.commands or request.samples or request.sweeps)
    has_started = is_early and ensure_worker(store)
    receipt = submit(store, config, submission, say)
    notices = list(receipt.notices)
    if no_worker or not receipt.batch:
        wake_worker(store.layout)
    elif ensure_worker(store) or has_started:
        notices += find_pool(config.pool, with_gpus=False).notices
    if receipt.batch and receipt.batch.out and not submission.request.out:
        notices.append(f"the results go to {os.fsdecode(receipt.batch.out)}")
    for notice in notices:
        say(notice)
    return receipt


def receipt_as_json(receipt: Receipt) -> dict[str, Any]:
    batch = receipt.batch
    out = as_unicode(os.fsdecode(batch.out)) if batch and batch.out else None
    return {"batch": batch and batch.id, "ids": list(receipt.ids), "new": receipt.is_new, "out": out}
