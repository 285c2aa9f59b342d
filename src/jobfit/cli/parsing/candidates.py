"""What may stand at the cursor of a command line.

The answer is a line `VALUE<tab>DESCRIPTION` for each candidate, or one of `:files`, `:folders` and
`:programs`, which the shell knows best.
"""

from collections.abc import Sequence

import click

from jobfit.cli.opening import caller
from jobfit.model.states import RESUMABLE, STATES, UNFINISHED, State
from jobfit.model.text import printable

Candidates = dict[str, str] | str
"""It maps each value to a description, or says what the shell is to complete."""

_STATES_FOR: dict[str, Sequence[State]] = {
    **dict.fromkeys(("kill", "wait", "priority"), UNFINISHED),
    "hold": ("waiting", "running", "paused"),
    "release": ("held",),
    "change": ("waiting", "held", "blocked"),
    "pause": ("running",),
    "unpause": ("paused",),
    "resume": RESUMABLE,
}
_JOB_PARAMETERS = ("ids", "job", "after", "after_any")


def answer(root: click.Context, shell: str, words: Sequence[str]) -> list[str]:
    """`words` follow `jobfit`; the last is the one being typed."""
    *before, typed = words
    kept = ""
    if shell == "bash":  # it splits at =, and replaces only what follows
        before, typed = [word for word in before if word != "="], "" if typed == "=" else typed
    elif typed.startswith("--") and "=" in typed and "--" not in before:
        option, _, typed = typed.partition("=")
        before, kept = [*before, option], f"{option}="
    found = _candidates(root, before, typed)
    if isinstance(found, str):
        return [found]
    return [
        f"{kept}{value}\t{printable(text)}"
        for value, text in found.items()
        if value.startswith(typed) and value.isprintable()
    ]


def _candidates(ctx: click.Context, before: Sequence[str], typed: str) -> Candidates:
    command = ctx.command
    options = {
        flag: option
        for option in command.get_params(ctx)
        if isinstance(option, click.Option) and not option.hidden
        for flag in (*option.opts, *option.secondary_opts)
    }
    if isinstance(command, click.Group) and (before or not typed.startswith("-")):
        names = command.list_commands(ctx)
        if not before:
            found = {name: command.get_command(ctx, name) for name in names if name.startswith(typed)}
            return {name: each.get_short_help_str(80) for name, each in found.items() if each}
        inner = command.get_command(ctx, before[0]) if before[0] in (*names, "run") else None
        return _candidates(click.Context(inner, ctx, before[0]), before[1:], typed) if inner else {}

    runs_programs = "--commands" in options
    awaited: click.Parameter | None = None
    positional: list[str] = []
    for index, word in enumerate(before):
        if awaited:
            awaited = None
        elif word in options:
            awaited = None if options[word].is_flag else options[word]
        elif runs_programs and (word == "--" or not word.startswith("-")):
            return ":programs" if before[index:] == ["--"] and "/" not in typed else ":files"
        elif not word.startswith("-"):
            positional.append(word)
    if awaited:
        return _values(command, awaited, positional, typed)
    if typed.startswith("-"):
        return {flag: option.help or "" for flag, option in options.items() if flag.startswith("--")}
    if runs_programs:
        return ":files" if "/" in typed else ":programs"
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for index, argument in enumerate(arguments):
        if index == len(positional) or argument.nargs < 0:
            return _values(command, argument, positional, typed)
    return {}


def _values(
    command: click.Command, parameter: click.Parameter, positional: Sequence[str], typed: str
) -> Candidates:
    from jobfit.operations.inspect import completion as names

    if isinstance(parameter.type, click.Choice):
        return dict.fromkeys(map(str, parameter.type.choices), "")
    if isinstance(parameter.type, click.Path) or parameter.name in ("refs", "files", "lines"):
        return ":folders" if parameter.metavar == "DIR" else ":files"
    if parameter.name in _JOB_PARAMETERS:
        earlier, comma, digits = typed.rpartition(",")
        jobs = names.jobs(caller(), _STATES_FOR.get(command.name or "", STATES), digits)
        jobs |= {"last": "the latest batch"} if digits and "last".startswith(digits) else {}
        return {earlier + comma + job_id: text for job_id, text in jobs.items()}
    if parameter.name == "name" and parameter.metavar == "GLOB":
        return names.job_names(caller())
    if parameter.name == "batch":
        return names.batches(caller())
    if parameter.name in ("step", "from_step") and positional:
        return names.steps(caller(), positional[0])
    if parameter.name in ("cluster", "clusters"):
        return names.clusters(caller())
    return {}
