"""Makes a step's own queue, account and directives win over whatever else a submit file says.

Schedulers differ on an option that is given twice: Slurm takes the last, and Grid Engine adds the queues
up. So the option that loses is taken out. This is done to the finished file, which may be a site's own.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from jobfit.model.errors import InputError
from jobfit.schedulers.adapter import Adapter, Option
from jobfit.schedulers.arrays import Size

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")


def bare(adapter: Adapter, directives: Iterable[str]) -> list[str]:
    return [line.strip().removeprefix(adapter.directive_prefix).strip() for line in directives]


def own_lines(adapter: Adapter, size: Size) -> list[str]:
    """Returns what a step says about its place, as directives."""
    directives = bare(adapter, size.directives)
    for line in directives:
        if names_in(adapter, [line]) & set(adapter.reserved):
            raise InputError(
                f"the directive {line!r} changes how the job is named, split or started, so jobfit could not"
                " follow it. Remove it."
            )
    places = ((adapter.queue_option, size.queue), (adapter.account_option, size.account))
    return [*(option.format(value) for option, value in places if value), *directives]


def names_in(adapter: Adapter, lines: Iterable[str]) -> set[str]:
    return {option.name for line in lines for option in _in_line(adapter, line) if option.name}


def options_in_file(adapter: Adapter, text: str) -> Iterator[Option]:
    for line in text.split("\n"):
        if line.startswith(adapter.directive_prefix):
            yield from _in_line(adapter, line.removeprefix(adapter.directive_prefix))


def overruled_file(adapter: Adapter, text: str, own: Sequence[str]) -> str:
    lines, prefix = text.split("\n"), adapter.directive_prefix
    for directive in own:
        if prefix:
            names = names_in(adapter, [directive])
            lines = [kept for line in lines for kept in _without(adapter, line, names)]
            # Most schedulers stop reading at the first command.
            end = next(n for n, line in enumerate(lines) if line.strip()[:1] not in ("", "#"))
        else:
            # HTCondor takes the last value, which may build on the one before.
            end = max((n for n, line in enumerate(lines) if re.match(r"(?i)\s*queue\b", line)), default=0)
        while end and not lines[end - 1].strip():
            end -= 1
        lines.insert(end, f"{prefix} {directive}".strip())
    return "\n".join(lines)


def options_in_command(adapter: Adapter, argv: Sequence[str]) -> list[Option]:
    return list(adapter.options(argv[_first_option(adapter, argv) :]))


def overruled_command(adapter: Adapter, argv: Sequence[str], names: Collection[str]) -> tuple[str, ...]:
    """Returns the submit command without the named options, which would win over the file."""
    options = options_in_command(adapter, argv)
    if not any(option.name in names for option in options):
        return tuple(argv)
    kept = (word for option in options if option.name not in names for word in option.words)
    return (*argv[: _first_option(adapter, argv)], *kept)


def _first_option(adapter: Adapter, argv: Sequence[str]) -> int:
    """Returns where the submit program's own options start. Those before it are a wrapper's."""
    programs = [os.path.basename(word) for word in argv]
    is_plain = adapter.directive_prefix and adapter.submit_program in programs
    return programs.index(adapter.submit_program) + 1 if is_plain else len(argv)


def _in_line(adapter: Adapter, line: str) -> list[Option]:
    words = _WORD.findall(line)
    end = next((n for n, word in enumerate(words) if word.startswith("#")), len(words))
    return list(adapter.options(words[:end]))


def _without(adapter: Adapter, line: str, names: Collection[str]) -> list[str]:
    options = list(options_in_file(adapter, line))
    if not any(option.name in names for option in options):
        return [line]
    kept = [word for option in options if option.name not in names for word in option.words]
    return [" ".join((adapter.directive_prefix, *kept))] if kept else []
