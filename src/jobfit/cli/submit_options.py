"""The options of `submit` and `run-local`."""

import sys
import time
from collections.abc import Sequence
from typing import Any

import click

from jobfit.cli.opening import caller
from jobfit.cli.options import (
    PRIORITY,
    Parsed,
    count,
    json_option,
    need_options,
    param_option,
    stacked,
    take_need,
)
from jobfit.cli.stray_words import refuse_stray_words
from jobfit.operations.submission import Submission
from jobfit.protocol.request import Request

CONTEXT = {"allow_interspersed_args": False}
_ONCE = ("--force", "--hold", "--child", "--wait", "--no-worker", "--json")
_ONCE_WITH_VALUE = ("--after", "--after-any", "--at", "--out")
_FILE = click.Path(readable=False)


def _repeatable(flag: str, name: str, metavar: str, text: str) -> Any:
    return click.option(flag, name, multiple=True, metavar=metavar, help=f"{text} Repeatable.")


def _file(flag: str, text: str, metavar: str = "FILE") -> Any:
    return click.option(flag, type=_FILE, metavar=metavar, help=text)


def _parse_start_time(text: str) -> float:
    from jobfit.cli.start_time import parse_start_time

    return parse_start_time(text, time.time())


submit_options = stacked(
    click.argument("argv", nargs=-1, type=click.UNPROCESSED, metavar="[-- PROGRAM ARG...]"),
    click.option("-c", "--shell", metavar="LINE", help="A shell line, run under bash -e -o pipefail."),
    _file("--commands", "A shell line per job; - is standard input."),
    _file("--protocol", "Steps in TOML, or a BioQueue export."),
    click.option("--call", metavar="MODULE:FUNCTION", help="A Python function, given the job's values."),
    click.option("--barrier", is_flag=True, help="A job that succeeds with no process; use with --after."),
    _file("--samples", "A job per row of this sheet.", "SHEET"),
    _repeatable("--files", "files", "[K=]PATTERN", "A row per file, like r1='fq/{sample}_R1.fq.gz'."),
    _file("--job-list", "A job per line of a BioQueue job list."),
    _repeatable("--sweep", "sweeps", "K=A,B|K=1..9", "A job per value; several give the product."),
    click.option("--input", "inputs", type=_FILE, multiple=True, help="An input file. Repeatable."),
    param_option,
    click.option("--param-string", metavar="'K=V;...'", help="Values as BioQueue writes them."),
    _repeatable("--ref", "refs", "NAME=PATH", "A reference file for {NAME}."),
    _repeatable("--env", "env", "K=V", "A variable for the job."),
    click.option("--name", help="The job's name."),
    _file("--cwd", "Where a plain command runs. Default: here.", "DIR"),
    _file("--out", "Where a protocol's workspaces go. Default: jobfit-runs/NNN.", "DIR"),
    _file("--stdin", "Read standard input from here. Default: empty."),
    _file("--stdout", "Write standard output here instead of the log."),
    _file("--stderr", "Write standard error here instead of the log."),
    need_options,
    click.option(
        "-j", "--max-running", type=count(1), metavar="N", help="Run at most N of this batch at once."
    ),
    click.option("--priority", type=PRIORITY, default=0, metavar="N", help="Higher goes first. Default: 0."),
    _repeatable("--after", "after", "IDS", "Start when these are done or skipped."),
    _repeatable("--after-any", "after_any", "IDS", "Start when these have ended in any way."),
    click.option(
        "--at",
        "start_at",
        type=Parsed("when", _parse_start_time),
        help="Start no earlier than 18:00, +2h or '2030-01-31 08:00'.",
    ),
    click.option("--hold", is_flag=True, help="Start only after `jobfit release`."),
    click.option("--child", is_flag=True, help="From inside a job, which then waits for these."),
    click.option("--unique", metavar="KEY", help="Add nothing while a job with this key is unfinished."),
    _file("--skip-if-exists", "Skip a job if this exists when it is due.", "PATH"),
    click.option("--skip-if", metavar="LINE", help="Skip a job if this shell line succeeds."),
    _repeatable("--only", "only", "K=A,B", "Run the jobs with these values, and what they need."),
    click.option("--until", metavar="NAME", help="Run this stage or step, and what it needs."),
    click.option("--force", is_flag=True, help="Run every step, even if --out holds its results."),
    click.option("--retries", type=count(0), metavar="N", help="Try a step N more times after any failure."),
    click.option(
        "--rerun/--no-rerun", default=None, help="Whether a step may start over after running out of memory."
    ),
    click.option(
        "--pipefail/--no-pipefail", default=True, help="Whether a pipe fails if any part of it does."
    ),
    click.option(
        "--cluster", metavar="NAME", help="Send the steps to this cluster; `local` is this machine."
    ),
    click.option("--conda", metavar="ENV", help="Run in this conda environment."),
    _file("--venv", "Run in this virtual environment.", "DIR"),
    _repeatable("--module", "modules", "NAME", "Load this environment module."),
    _file("--container", "Run in this Apptainer or Singularity image.", "IMAGE"),
    _file("--python", "The interpreter for --call.", "PATH"),
    click.option("--wait", is_flag=True, help="Return when the jobs have ended, as `jobfit wait` does."),
    click.option("--dry-run", is_flag=True, help="Print the commands and needs; change nothing."),
    json_option,
    click.option("--no-worker", is_flag=True, help="Do not start a worker."),
)


def read_submission(options: dict[str, Any]) -> Submission:
    """Takes what `submit_options` parsed, less the options that only choose a mode."""
    cwd = caller().path(options.pop("cwd") or caller().shell_directory)
    need = take_need(options)
    queueing = {name: options.pop(name) for name in Submission._fields if name in options}
    request = Request(cwd, need=need, **options)
    refuse_stray_words(sys.argv[2:], request, caller())
    return Submission(request, **queueing, typed=_to_repeat(sys.argv[2:]) if request.protocol else ())


def _to_repeat(arguments: Sequence[str]) -> list[str]:
    """Leaves out the options that held for this one time, and OUT, which may have been a default."""
    kept, rest = [], iter(arguments)
    for word in rest:
        if word in _ONCE_WITH_VALUE:
            next(rest, None)
        elif word not in _ONCE and word.partition("=")[0] not in _ONCE_WITH_VALUE:
            kept.append(word)
    return kept
