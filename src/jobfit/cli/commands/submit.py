"""`jobfit submit`"""

import os
import sys
from typing import Any

import click

from jobfit.cli.opening import caller, open_queue
from jobfit.cli.output import print_json, say
from jobfit.model.text import as_unicode
from jobfit.operations.intake import submit_jobs
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.submit.checking import Submission
from jobfit.operations.submit.storing import Submitted, queue_host
from jobfit.options.submit import CONTEXT, Mode, read_submission, submit_options, take_mode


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
    mode = take_mode(options)
    with open_queue(create=not mode.dry_run and queue_host(caller()) is None) as queue:
        submission = read_submission(options, caller(), sys.argv[2:])
        if mode.dry_run:
            return print_dry_run(queue, submission, mode.as_json)
        submitted = submit_and_tell(queue, submission, mode)
        if not (mode.as_json or mode.quiet or mode.prints or mode.tag):
            sys.stdout.writelines(f"{job_id}\n" for job_id in submitted.ids)
            sys.stdout.flush()
        return conclude(queue, submitted, mode)


def print_dry_run(queue: OpenQueue, submission: Submission, as_json: bool) -> int:
    from jobfit.operations.submit.dry_run_text import Preview

    preview = Preview(queue, submission)
    print_json(*preview.as_json()) if as_json else sys.stdout.writelines(preview.lines())
    return 0


def submit_and_tell(
    queue: OpenQueue, submission: Submission, mode: Mode, is_awaited: bool = False
) -> Submitted:
    submitted = submit_jobs(queue, submission, not mode.no_worker, is_awaited)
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


def conclude(queue: OpenQueue, submitted: Submitted, mode: Mode, echo: bool = False) -> int:
    """Waits for the jobs and prints the JSON, if the mode asks for those. Returns the exit code.

    With `echo`, a single job's output is shown as it comes.
    """
    fields = _as_json(submitted) if mode.as_json else None
    if mode.wait and submitted.batch:
        from jobfit.cli.wait.waiting import wait_for

        target = submitted.target
        prints = mode.prints or mode.tag or bool(echo and target.single_id and not mode.quiet)
        return wait_for(
            queue,
            target,
            start_worker=not mode.no_worker,
            json_with=fields,
            prints=prints,
            tag=mode.tag,
            quiet=mode.quiet,
        ).exit_code
    if fields:
        print_json(fields)
    return 0


def _as_json(submitted: Submitted) -> dict[str, Any]:
    batch = submitted.batch
    out = as_unicode(os.fsdecode(batch.out)) if batch and batch.out else None
    return {"batch": batch and batch.id, "ids": list(submitted.ids), "new": submitted.is_new, "out": out}
