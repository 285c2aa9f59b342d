"""Turns a step into what a keeper can execute, just before each attempt."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from shlex import join
from typing import Any, NamedTuple

from jobfit.command import environments
from jobfit.command.paths import absolute, index_files, is_url
from jobfit.command.placeholders import OUTPUTS
from jobfit.command.programs import plain_words, program_index
from jobfit.command.scope import Scope, list_file, names_files, resolve
from jobfit.command.script import to_display, to_script
from jobfit.command.syntax import UNKNOWN
from jobfit.command.template import Bound, CommandText, bind, fill
from jobfit.model.errors import InputError
from jobfit.model.plan import EMPTY, Step
from jobfit.model.text import WARM
from jobfit.system.nfs import fresh

_MAX_ARGUMENT_BYTES = 100_000  # Linux takes 128 KiB


class Command(NamedTuple):
    argv: list[str]
    """What to execute, with a PATH search. It already enters the step's conda, modules or container."""
    script: str | None
    """A script too long for an argument. The path of a file that holds it must be appended to `argv`."""
    cwd: str
    env: Mapping[str, str]
    path_prefix: tuple[str, ...]
    stdin: str | None
    stdout: str | None
    stderr: str | None
    required_files: tuple[str, ...]
    display: str
    fallback: list[str] | None = None
    """For a line that skips the shell: what to execute if `argv` is no program, since it may still be
    an exported function or a script with no `#!` line."""
    lists: Mapping[str, str] = EMPTY
    """The text of each file that `{List:}` stands for, by path."""
    reports: bool = False
    """It is a shell line that tells its keeper of its commands (see `reporting`)."""


def order_fields(command: Command) -> dict[str, Any]:
    """Returns the fields that a keeper's order takes over from a command as they are."""
    fields = command._asdict()
    del fields["env"]
    return fields


def build_command(scope: Scope, is_to_run: bool = True) -> Command:
    """Builds a step's command. One that is only to be compared gets no script and no required files."""
    plan, step = scope.plan, scope.step
    script = fallback = None
    required: tuple[str, ...] = ()
    lists: Mapping[str, str] = EMPTY
    reports = False
    wrapped = step.conda or step.venv or step.modules or step.container
    if step.form == "call":
        from jobfit.command.call import call_command

        argv, display = call_command(scope)
        # A pickled call's own inputs are only learned from: Snakemake waits for them by itself.
        inputs = plan.inputs if plan.calls else (*scope.job.inputs, *plan.inputs)
        required = tuple(path for path in inputs if os.path.isabs(path))
    elif (words := _words_without_placeholders(step)) is not None:
        argv, display = words, step.run or join(words)
        if step.run and not wrapped:
            fallback = [*_bash(step), "-c", step.run]
    else:
        bound = bind(scope, _source(step))
        required, lists = _required_files(scope, bound) if is_to_run else (), _lists(scope, bound)
        if step.form == "argv":
            argv = [text for word in bound.template.syntax.commands[0].words for text in bound.words(word)]
            display = join(argv)
        else:
            display = to_display(bound)
            script, reports = to_script(bound) if is_to_run else ("", False)
            argv = _bash(step)
            if len(script.encode(errors="replace")) <= _MAX_ARGUMENT_BYTES:
                argv, script = [*argv, "-c", script], None
    if not argv:
        raise InputError(f"the command {join(step.argv)} is empty once its placeholders are filled in.")
    env: Mapping[str, str] = EMPTY
    if step.env or plan.env:
        env = {key: fill(scope, text) for key, text in {**step.env, **plan.env}.items()}
        for text in (text for text in step.env.values() if "{List:" in text):
            lists = {**lists, **_lists(scope, bind(scope, (text,)))}
    if plan.calls:
        from jobfit.command.call import warm_name

        env = {**env, WARM: name} if (name := warm_name(plan, scope.job)) else env
    path_prefix = (
        (plan.user_bin,) if is_to_run and plan.user_bin and os.access(plan.user_bin, os.X_OK) else ()
    )
    if wrapped:
        files = [*required, *named_files(scope)] if step.container else []
        argv = environments.wrap(scope, argv, list(env), path_prefix, files, script is not None)
    return Command(
        argv,
        script,
        scope.cwd,
        env,
        path_prefix,
        _option_path(scope, plan.stdin),
        _option_path(scope, plan.stdout),
        _option_path(scope, plan.stderr),
        required,
        display,
        fallback,
        lists,
        reports,
    )


def _lists(scope: Scope, bound: Bound) -> Mapping[str, str]:
    lists = {}
    for slot in bound.template.syntax.slots:
        if slot.placeholder.name == "List" and slot.start in bound.values:
            items = list(map(scope.as_before or str, resolve(scope, slot.placeholder.listed) or ()))
            if any("\n" in item for item in items):
                raise InputError(
                    f"{slot.placeholder.text} has an item with a line break, which no list can hold."
                )
            lists[list_file(scope, slot.placeholder)] = "".join(f"{item}\n" for item in items)
    return lists or EMPTY


def skip_tests(scope: Scope) -> tuple[str | None, list[str] | None]:
    """Returns the path whose existence skips the job, and the command whose success skips it."""
    line = scope.plan.skip_if
    argv = [*_bash(scope.step), "-c", to_script(bind(scope, line))[0]] if line else None
    return _option_path(scope, scope.plan.skip_if_exists), argv


def _option_path(scope: Scope, text: str | None) -> str | None:
    """Fills in the path of a stream or skip option, and makes it absolute."""
    return absolute(fill(scope, text), scope.plan.origin or scope.plan.cwd, None) if text else None


def named_files(scope: Scope) -> list[str]:
    """Lists the existing files that the step's command names, by placeholder or as a plain word."""
    return [path for path, size in _sizes(scope, possible_files(scope)).items() if size is not None]


def input_bytes(scope: Scope) -> int | None:
    """Adds up the sizes of the step's inputs. The result is None if one is unknown, as for a URL."""
    sizes = _sizes(scope, possible_files(scope))
    given = (*scope.job.inputs, *scope.plan.inputs)
    # A later step that names a file reads that, and not what the job was given.
    if given and not (scope.step_index and sizes):
        sizes |= _sizes(scope, given)
    return None if None in sizes.values() else sum(filter(None, sizes.values()))


def _sizes(scope: Scope, names: Iterable[str]) -> dict[str, int | None]:
    sizes: dict[str, int | None] = {}
    try:
        for name in names:
            if is_url(name):
                sizes[name] = None
                continue
            path = name if name.startswith("/") else f"{scope.cwd}/{name}"
            if name.startswith("../") and scope.job.workspace:  # The workspace may not exist yet.
                path = os.path.normpath(path)
            try:
                status = os.stat(fresh(path))
            except (OSError, ValueError):
                continue
            if stat.S_ISREG(status.st_mode):
                sizes[os.path.normpath(path)] = status.st_size
    except InputError:
        sizes[""] = None  # `build_command` will say why
    return sizes


def programs_of(scope: Scope) -> list[str]:
    if (plain := _words_without_placeholders(scope.step)) is not None:
        return plain[:1]
    bound = bind(scope, _source(scope.step))
    commands = (command.words for command in bound.template.syntax.commands)
    firsts = (
        word for words in commands for word in words[program_index([each.text for each in words]) :][:1]
    )
    return [text for word in firsts for text in bound.words(word)[:1] if UNKNOWN not in text]


def possible_files(scope: Scope) -> Iterator[str]:
    """Yields each word of the step that might name a file which it reads."""
    plan, step = scope.plan, scope.step
    if plan.stdin:
        yield _option_path(scope, plan.stdin) or ""
    if step.form == "call":
        yield from (*scope.job.inputs, *plan.inputs, *plan.references.values())
        words = list({**plan.values, **scope.job.values}.values())
    elif (plain := _words_without_placeholders(step)) is not None:
        words = plain[1:]
    else:
        bound = bind(scope, _source(step))
        words = []
        for command in bound.template.syntax.commands:
            start = program_index([word.text for word in command.words])
            for word in (*command.words[:start], *command.words[start + 1 :], *command.reads):
                words += (text for text in bound.words(word) if UNKNOWN not in text)
        for slot in bound.template.syntax.slots:
            if slot.placeholder.name == "List" and slot.start in bound.values:
                yield from resolve(scope, slot.placeholder.listed) or ()
            elif slot.placeholder.name in (*OUTPUTS, "Each", "From") or names_files(scope, slot.placeholder):
                for path in bound.values.get(slot.start, ()):
                    yield from index_files(path) if _is_index_prefix(scope, path) else [path]
    for text in (*words, *(fill(scope, value) for value in step.env.values() if "{" in value)):
        yield text
        if "=" in text:
            yield text.partition("=")[2]


def _required_files(scope: Scope, bound: Bound) -> tuple[str, ...]:
    slots = (slot for slot in bound.template.syntax.slots if names_files(scope, slot.placeholder))
    paths = dict.fromkeys(path for slot in slots for path in bound.values.get(slot.start, ()))
    return tuple(path for path in paths if os.path.isabs(path) and not _is_index_prefix(scope, path))


def _is_index_prefix(scope: Scope, path: str) -> bool:
    is_ours = scope.plan.stage and path.startswith(f"{scope.plan.out}/")
    return (
        bool(is_ours or path in scope.plan.references.values())
        and not os.path.exists(fresh(path))
        and bool(index_files(path))
    )


def _source(step: Step) -> CommandText:
    return tuple(step.argv) if step.form == "argv" else step.run


def _words_without_placeholders(step: Step) -> list[str] | None:
    if step.form == "argv":
        return None if any("{" in argument for argument in step.argv) else list(step.argv)
    return plain_words(step.run) if "{" not in step.run and len(step.run) < _MAX_ARGUMENT_BYTES // 4 else None


def _bash(step: Step) -> list[str]:
    # Without --norc, a bash that finds ssh's variables reads ~/.bashrc even for -c.
    return ["bash", "--norc", "-e", "-o", "pipefail"] if step.pipefail else ["bash", "--norc", "-e"]
