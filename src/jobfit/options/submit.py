"""Declares the options of `submit`, `run-local` and `render`, and turns their values into a submission."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import click

from jobfit.model.errors import InputError
from jobfit.model.units import parse_count
from jobfit.operations.submit.checking import Submission
from jobfit.options.shared import (
    PRIORITY,
    TIME,
    ValueType,
    complete,
    count,
    json_option,
    need_options,
    no_worker_option,
    param_option,
    quiet_option,
    stacked,
    tag_option,
    take_need,
)
from jobfit.options.stray_words import refuse_stray_words
from jobfit.protocol.request import Request
from jobfit.system.caller import Caller

CONTEXT = {"allow_interspersed_args": False}
_ONCE = ("--force", "--accept", "--hold", "--child", "--wait", "--no-worker", "--json")
_ONCE_WITH_VALUE = ("--after", "--after-any", "--at", "--out")
_FILE = click.Path(readable=False)


def _repeatable(flags: str, name: str, metavar: str, text: str) -> Any:
    return click.option(
        *flags.split(),
        name,
        multiple=True,
        metavar=metavar,
        shell_complete=complete,
        help=f"{text} Repeatable.",
    )


def _file(flag: str, text: str, metavar: str = "FILE") -> Any:
    return click.option(flag, type=_FILE, metavar=metavar, help=text)


def _parse_start_time(text: str) -> float:
    from jobfit.options.start_time import parse_start_time

    return parse_start_time(text, time.time())


def _parse_group(text: str) -> tuple[str, int]:
    name, equals, size = text.partition("=")
    if not name:
        raise InputError("a group needs a name, like downloads or downloads=2.")
    return name, parse_count(size, 1) if equals else 1


class Mode(NamedTuple):
    """The options that choose what the command does once it has submitted."""

    wait: bool
    dry_run: bool
    as_json: bool
    no_worker: bool
    prints: bool
    tag: bool
    quiet: bool


def take_mode(options: dict[str, Any]) -> Mode:
    mode = Mode(*(options.pop(name) for name in Mode._fields))
    options["in_order"] = mode.prints or mode.tag
    if options["in_order"] and mode.as_json:
        raise click.UsageError("--print and --tag use standard output, so they do not go with --json.")
    return mode._replace(wait=mode.wait or options["in_order"])


submit_options = stacked(
    click.argument(
        "argv", nargs=-1, type=click.UNPROCESSED, metavar="[-- PROGRAM ARG...]", shell_complete=complete
    ),
    click.option("-c", "--shell", metavar="LINE", help="A shell line, run under bash -e -o pipefail."),
    _file("--commands", "A shell line per job; - is standard input."),
    _file("--protocol", "Steps in TOML, or a BioQueue export."),
    click.option("--call", metavar="MODULE:FUNCTION", help="A Python function, given the job's values."),
    click.option("--barrier", is_flag=True, help="A job that succeeds with no process; use with --after."),
    _file("--samples", "A job per row of this sheet.", "SHEET"),
    _repeatable("-f --files", "files", "[K=]GLOB", "A job per file, as {file}; {name} in GLOB captures."),
    _repeatable("-a --lines", "lines", "[K=]FILE", "A job per line, as {line}; - is standard input."),
    click.option("-0", "--null", is_flag=True, help="Lines end with NUL; alone, it reads standard input."),
    click.option("--literal", is_flag=True, help="Take braces as text, with no placeholders."),
    _file("--job-list", "A job per line of a BioQueue job list."),
    _repeatable("-s --sweep", "sweeps", "K=A,B|K=1..9", "A job per value; several give the product."),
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
        type=ValueType("when", _parse_start_time),
        help="Start no earlier than 18:00, +2h or '2030-01-31 08:00'.",
    ),
    click.option(
        "--group",
        type=ValueType("name[=n]", _parse_group),
        help="At most N (1) of all with this name at once, in order.",
    ),
    click.option("--delay", "delay_s", type=TIME, help="The least time between this batch's starts."),
    click.option(
        "--max-failures", type=count(1), metavar="N", help="Hold the rest after N jobs have failed."
    ),
    click.option("--retry-delay", "retry_delay_s", type=TIME, help="The wait before a retry; it doubles."),
    click.option(
        "--nice", type=count(-39), default=0, metavar="N", help="Yield the CPUs, as under nice -n N."
    ),
    click.option("--hold", is_flag=True, help="Start only after `jobfit release`."),
    click.option("--child", is_flag=True, help="From inside a job, which then waits for these."),
    click.option("--unique", metavar="KEY", help="Add nothing while a job with this key is unfinished."),
    _file("--skip-if-exists", "Skip a job if this exists when it is due.", "PATH"),
    click.option("--skip-if", metavar="LINE", help="Skip a job if this shell line succeeds."),
    _repeatable("--only", "only", "K=A,B", "Run the jobs with these values, and what they need."),
    click.option("--until", metavar="NAME", help="Run this stage or step, and what it needs."),
    click.option("--no-observe", is_flag=True, help="Do not trace what steps read, as a debugger needs."),
    click.option(
        "--cache", is_flag=True, help="Skip a job if what it read and wrote last time is unchanged."
    ),
    click.option("--accept", is_flag=True, help="Keep finished results in spite of changed files."),
    click.option("--force", is_flag=True, help="Run every step, even if --out holds its results."),
    click.option("--retries", type=count(0), metavar="N", help="Try a step N more times after any failure."),
    click.option(
        "--rerun/--no-rerun", default=None, help="Whether a step may start over after running out of memory."
    ),
    click.option(
        "--pipefail/--no-pipefail", default=True, help="Whether a pipe fails if any part of it does."
    ),
    click.option(
        "--leftovers",
        type=click.Choice(["wait", "end"]),
        help="Wait for what a command leaves running (the default), or end it.",
    ),
    click.option(
        "--cluster",
        metavar="NAME",
        shell_complete=complete,
        help="Send the steps to this cluster; `local` is this machine.",
    ),
    click.option("--conda", metavar="ENV", help="Run in this conda environment."),
    _file("--venv", "Run in this virtual environment.", "DIR"),
    _repeatable("--module", "modules", "NAME", "Load this environment module."),
    _file("--container", "Run in this Apptainer or Singularity image.", "IMAGE"),
    _file("--python", "The interpreter for --call.", "PATH"),
    click.option("--wait", is_flag=True, help="Return when the jobs have ended, as `jobfit wait` does."),
    click.option("--dry-run", is_flag=True, help="Print the commands and needs; change nothing."),
    click.option("-k", "--print", "prints", is_flag=True, help="Wait, and print each job's output in order."),
    tag_option,
    quiet_option,
    json_option,
    no_worker_option,
)


def read_submission(options: dict[str, Any], by: Caller, typed: Sequence[str]) -> Submission:
    """Makes a submission of what `submit_options` parsed from the words `typed`. Call `take_mode` first."""
    cwd = by.path(options.pop("cwd") or by.shell_directory)
    need = take_need(options)
    queueing = {name: options.pop(name) for name in Submission._fields if name in options}
    how = "force" if queueing.get("force") else "accept" if queueing.get("accept") else "use"
    options["cache"] = how if options.pop("cache", False) else None
    request = Request(cwd, need=need, **options)
    refuse_stray_words(typed, request, by)
    return Submission(request, **queueing, typed=_to_repeat(typed) if request.protocol else ())


def _to_repeat(arguments: Sequence[str]) -> list[str]:
    """Returns the words that would submit this again: all but one-time options such as --force, and --out."""
    kept, rest = [], iter(arguments)
    for word in rest:
        if word in _ONCE_WITH_VALUE:
            next(rest, None)
        elif word not in _ONCE and word.partition("=")[0] not in _ONCE_WITH_VALUE:
            kept.append(word)
    return kept
