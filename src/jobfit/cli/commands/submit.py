"""`jobfit submit`"""

import os
import sys
from typing import Any

import click

from jobfit.cli.opening import caller, open_queue
from jobfit.cli.output import print_json, say
from jobfit.cli.parsing.submit_options import CONTEXT, Mode, read_submission, submit_options, take_mode
from jobfit.model.text import as_unicode
from jobfit.operations.facade import Queue
from jobfit.operations.submit.checking import Submission
from jobfit.operations.submit.storing import Submitted, queue_host


@click.command("submit", context_settings=CONTEXT)
@submit_options
def command(**options: Any) -> int:
    """Queue commands or a protocol, and print the job ids.

    Everything is checked first: all jobs are queued, or none. A worker starts by itself.

    \b
    Examples:
      jobfit submit -- bwa index ref.fa
      jobfit submit --after 1 --protocol call.toml --samples samples.csv --out results
      jobfit submit --sweep lr=0.1,0.01 --sweep seed=1..5 -- python train.py {lr} {seed}
    """
    wait, dry_run, as_json, no_worker, prints, tag, quiet = mode = take_mode(options)
    with open_queue(create=not dry_run and queue_host(caller()) is None) as queue:
        submission = read_submission(options)
        if dry_run:
            from jobfit.cli.display.dry_run import print_dry_run

            return print_dry_run(queue, submission, as_json)
        submitted = submit_and_tell(queue, submission, mode)
        if not (as_json or quiet or prints or tag):
            sys.stdout.writelines(f"{job_id}\n" for job_id in submitted.ids)
            sys.stdout.flush()
        if wait and submitted.batch:
            from jobfit.cli.display.waiting import Waiting

            extra = submitted_as_json(submitted) if as_json else None
            return Waiting(
                queue, submitted.target, not no_worker, json_with=extra, prints=prints, tag=tag, quiet=quiet
            ).run()
    if as_json:
        print_json(submitted_as_json(submitted))
    return 0


def submit_and_tell(queue: Queue, submission: Submission, mode: Mode, is_awaited: bool = False) -> Submitted:
    submitted = queue.submit(submission, not mode.no_worker, is_awaited, say)
    if mode.quiet:
        return submitted
    for notice in submitted.notices:
        say(notice)
    if submitted.batch and submitted.batch.out and not submission.request.out:
        say(f"the results go to {os.fsdecode(submitted.batch.out)}")
    elif submitted.batch and submitted.batch.out and not (is_awaited or mode.wait):  # A wait ends with this.
        from jobfit.operations.admin.superseded import notices_of_superseded

        for notice in notices_of_superseded(os.fsdecode(submitted.batch.out)):
            say(notice)
    return submitted


def submitted_as_json(submitted: Submitted) -> dict[str, Any]:
    batch = submitted.batch
    out = as_unicode(os.fsdecode(batch.out)) if batch and batch.out else None
    return {"batch": batch and batch.id, "ids": list(submitted.ids), "new": submitted.is_new, "out": out}
