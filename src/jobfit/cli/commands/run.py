"""`jobfit run-local` and `jobfit run`"""

import signal
from typing import Any

import click

from jobfit.cli.commands.submit import submit_and_tell, submitted_as_json
from jobfit.cli.display.waiting import Waiting
from jobfit.cli.opening import caller, open_queue
from jobfit.cli.output import print_json, say
from jobfit.cli.parsing.submit_options import CONTEXT, read_submission, submit_options, take_mode
from jobfit.model.plan import LOCAL
from jobfit.operations.facade import is_elsewhere
from jobfit.operations.submit.storing import queue_host, staying_on_its_node


@click.command("run-local", context_settings=CONTEXT)
@submit_options
def command(**options: Any) -> int:
    """Run commands or a protocol here, in the foreground.

    It takes the arguments of `submit`, and shares the pool with other jobs. Ctrl-C kills its jobs and leaves
    them resumable. A single job's output is shown as it comes; for several, add --print. `jobfit run` does
    the same, but sends the steps to a cluster if it is given --cluster.

    \b
    Examples:
      jobfit run-local --protocol call.toml --samples samples.csv
      jobfit run --files '*.fq' gzip
      jobfit run --cluster hpc --mem 64G -- ./assemble reads.fq
    """
    _, dry_run, as_json, no_worker, prints, tag, quiet = mode = take_mode(options)
    cluster = options["cluster"]
    sends = is_elsewhere(cluster) and click.get_current_context().info_name == "run"
    if is_elsewhere(cluster) and not sends:
        say(f"run-local runs this here, not on the cluster {cluster}. To send it there, use `jobfit run`")
    acting = caller() if options["child"] or sends else staying_on_its_node(caller())
    # From a node, a submission for a cluster goes to the queue's host, as with `submit`.
    create = not dry_run and not (sends and queue_host(acting))
    with open_queue(create=create, acting=acting) as queue:
        submission = read_submission(options)._replace(cluster=cluster if sends else LOCAL)
        if dry_run:
            from jobfit.cli.display.dry_run import print_dry_run

            return print_dry_run(queue, submission, as_json)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        submitted = submit_and_tell(queue, submission, mode, is_awaited=True)
        extra = submitted_as_json(submitted) if as_json else None
        if not submitted.batch:
            if extra:
                print_json(extra)
            return 0
        try:
            return Waiting(
                queue,
                submitted.target,
                not no_worker,
                json_with=extra,
                echo=not as_json,
                prints=prints,
                tag=tag,
                quiet=quiet,
            ).run()
        except (KeyboardInterrupt, BrokenPipeError):
            if submitted.is_new:
                queue.kill(submitted.target)
                say(f"interrupted; to go on, run `jobfit resume --batch {submitted.batch.id} --wait`")
            raise
