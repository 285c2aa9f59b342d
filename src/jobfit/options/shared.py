"""Options and value types that several commands share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from jobfit.command.needs import read_amount
from jobfit.model.errors import InputError
from jobfit.model.placement import check_own_directive, check_word, parse_checkpoint, parse_typed_gpus
from jobfit.model.plan import Need
from jobfit.model.units import MAX_COUNT, parse_count, parse_cpus, parse_duration, parse_size
from jobfit.operations.targets import JobChoice

Function = TypeVar("Function", bound=Callable[..., Any])


class ValueType(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """Reads an option's value with one of jobfit's own parsers."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError as error:
            raise InputError(f"{param.opts[-1] if param else self.name}: {error}") from None


def _above_zero(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        if not (value := parse(text)):
            raise InputError(f"expected more than {text}.")
        return value

    return checked


def _parse_use(text: str) -> tuple[str, int | str]:
    name, equals, count = text.partition("=")
    if name and "{" in count:
        return name, _Template(count)
    if not name or (equals and not (count.isascii() and count.isdecimal() and len(count) < 10)):
        raise InputError(f"{text!r} is not NAME=N. Write it like database=1.")
    return name, int(count or 1)


CPUS = ValueType("n", parse_cpus)
SIZE = ValueType("size", _above_zero(parse_size))
TIME = ValueType("time", parse_duration)


def count(least: int) -> ValueType:
    return ValueType("n", lambda text: parse_count(text, least))


PRIORITY = count(-MAX_COUNT)


class _Template(str):
    """A need that holds a placeholder, and so is parsed only once each job's values are known."""


def _need(name: str, parse: Callable[[str], Any]) -> ValueType:
    return ValueType(name, lambda text: _Template(text) if "{" in text else parse(text))


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[Any]:
    """The `shell_complete` of every parameter whose values click cannot know."""
    from jobfit.options.completion import candidates

    return candidates(ctx, param, typed)


job_options = stacked(
    click.argument("ids", nargs=-1, shell_complete=complete),
    click.option("--batch", type=int, metavar="N", shell_complete=complete, help="The jobs of this batch."),
    click.option(
        "--name", metavar="GLOB", shell_complete=complete, help="The jobs with this name, like 'align*'."
    ),
)
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print nothing on success.")
tag_option = click.option("--tag", is_flag=True, help="Put the job's name before each line of its output.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
no_worker_option = click.option("--no-worker", is_flag=True, help="Do not start a worker.")
param_option = click.option(
    "--param", "params", multiple=True, metavar="K=V", help="A value for {K}. Repeatable."
)

need_options = stacked(
    click.option(
        "--cpus",
        type=_need("n", parse_cpus),
        help="CPUs, like 0.5 or 4. Every need that is left out is learned.",
    ),
    click.option(
        "--mem", type=_need("size", _above_zero(read_amount)), help="Memory, like 2G or '2 * input + 1G'."
    ),
    click.option("--disk", type=_need("size", read_amount), help="Disk that a step fills, like 10G."),
    click.option(
        "--gpus",
        type=_need("n", parse_typed_gpus),
        metavar="N",
        help="GPUs: 2, a share like 0.25, or a type like a100:2.",
    ),
    click.option(
        "--time",
        "time_s",
        type=_need("time", _above_zero(parse_duration)),
        help="A limit for each step, like 90m.",
    ),
    click.option(
        "--nodes",
        type=_need("n", lambda text: parse_count(text, 1)),
        metavar="N",
        help="Nodes of --cpus each, for MPI.",
    ),
    click.option(
        "--tasks",
        type=_need("n", lambda text: parse_count(text, 1)),
        metavar="N",
        help="MPI ranks on each node, each with --cpus.",
    ),
    click.option("--queue", type=ValueType("name", check_word), help="The cluster's queue or partition."),
    click.option("--account", type=ValueType("name", check_word), help="The account that pays for it."),
    click.option(
        "--directive",
        "directives",
        type=ValueType("line", check_own_directive),
        multiple=True,
        help="One more line for the scheduler. Repeatable.",
    ),
    click.option(
        "--checkpoint",
        type=ValueType("sig@time", parse_checkpoint),
        help="Signal a step before its time limit, like USR1@5m, and let it go on in a new allocation.",
    ),
    click.option(
        "--use",
        "uses",
        type=ValueType("name=n", _parse_use),
        multiple=True,
        help="A named resource of the pool.",
    ),
    click.option("--kind", metavar="NAME", help="Learn the needs under this name."),
)


def target_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that choose jobs, and gives the command their values as its first argument."""

    @job_options
    @click.option("--all", "everything", is_flag=True, help="Every job.")
    @functools.wraps(command)
    def with_choice(**options: Any) -> Any:
        choice = JobChoice(*(options.pop(name) for name in JobChoice._fields))
        return command(choice, **options)

    return with_choice


def take_need(options: dict[str, Any]) -> Need:
    """Makes a need of what `need_options` parsed, and removes all of that but `kind`."""
    uses: dict[str, Any] = dict(options.pop("uses"))
    given = {name: options.pop(name) for name in Need._fields if name in options}
    if isinstance(given["gpus"], dict):
        given.update(given["gpus"])
    named = given | {f"use.{name}": count for name, count in uses.items()}
    return Need(
        **{name: value for name, value in given.items() if not isinstance(value, _Template)},
        resources={name: count for name, count in uses.items() if not isinstance(count, _Template)},
        templates={name: str(value) for name, value in named.items() if isinstance(value, _Template)},
    )
