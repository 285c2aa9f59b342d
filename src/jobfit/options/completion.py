"""Chooses what Tab offers for a parameter. click reads the command line, and talks to the shell."""

import contextlib
import shlex
from collections.abc import Sequence

import click
from click.shell_completion import CompletionItem

from jobfit.model.errors import JobfitError
from jobfit.model.states import RESUMABLE, STATES, UNFINISHED, State
from jobfit.model.text import printable
from jobfit.operations.inspect import completion as names
from jobfit.system.caller import this_process

_STATES_FOR: dict[str, Sequence[State]] = {
    **dict.fromkeys(("kill", "wait", "priority"), UNFINISHED),
    "hold": ("waiting", "running", "paused"),
    "release": ("held",),
    "change": ("waiting", "held", "blocked"),
    "pause": ("running",),
    "unpause": ("paused",),
    "resume": RESUMABLE,
}


def candidates(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    if param.name in ("argv", "refs", "files", "lines"):
        return [CompletionItem(typed, type="file")]
    with contextlib.suppress(JobfitError):  # A message would spoil the line that is being typed.
        return [
            CompletionItem(value, help=printable(text))
            for value, text in _described_values(ctx, param.name, typed).items()
            # click's script for bash does not quote, so a name must mean nothing to the shell.
            if value.startswith(typed) and shlex.quote(value) == value
        ]
    return []


def _described_values(ctx: click.Context, parameter: str | None, typed: str) -> dict[str, str]:
    caller = this_process()
    match parameter:
        case "ids" | "job" | "after" | "after_any":
            earlier, comma, digits = typed.rpartition(",")
            jobs = names.jobs(caller, _STATES_FOR.get(ctx.command.name or "", STATES), digits)
            jobs |= {"last": "the latest batch"} if digits else {}
            return {earlier + comma + job_id: text for job_id, text in jobs.items()}
        case "batch":
            return names.batches(caller)
        case "name":
            return {name: f"batch {batch}" for batch, name in names.batches(caller).items()}
        case "step" | "from_step" if ids := ctx.params.get("ids") or ctx.args:
            return names.steps(caller, ids[0])
        case "cluster" | "clusters":
            return names.clusters(caller)
    return {}
