"""The numbers and words of a step's command, which its needs may follow. It looks at no file."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from jobfit.command.programs import plain_words, program_index
from jobfit.command.scope import Scope, look_up
from jobfit.model.plan import EMPTY, JobSpec, Plan
from jobfit.model.text import POSITION

_MOST_VALUES = 32
_LONGEST = 100
_NUMBERS_IN_CODE = 4


def values_of(plan: Plan, job: JobSpec, step_index: int) -> Mapping[str, str]:
    """A value that an earlier step named counts too, since it shaped this step's input."""
    steps = job.steps(plan)[: step_index + 1]
    step, values = steps[-1], dict[str, str]()
    if plan.values or job.values or plan.references:
        scope, inputs = Scope(plan, job, 0, step_index), {*job.inputs, *plan.inputs}
        variables = (*plan.env.values(), *(text for each in steps for text in each.env.values()))
        sources = (*(each.argv or each.run for each in steps), variables)
        named = (key for source in sources for key in _keys_in(source))
        for key in (*plan.values, *plan.references, *job.values) if step.form == "call" else named:
            if (value := look_up(scope, key)) is not None and value not in inputs and key != POSITION:
                values[key] = value
    if step.form in ("argv", "shell"):  # The text of a protocol's step is its kind, so it never varies.
        values = {**_plain_arguments(step.argv or step.run), **values}
    values.update((name, text) for name, text in plan.env.items() if "{" not in text)
    return {key: _short(values[key]) for key in list(values)[-_MOST_VALUES:]} or EMPTY


@lru_cache(maxsize=1024)
def _keys_in(source: str | tuple[str, ...]) -> list[str]:
    if "{" not in "".join(source):
        return []
    from jobfit.command.template import parse

    return [key for slot in parse(source).syntax.slots if (key := slot.placeholder.key)]


@lru_cache(maxsize=256)
def _plain_arguments(source: str | tuple[str, ...]) -> dict[str, str]:
    commands: list[Sequence[str]]
    if not isinstance(source, str):
        commands = [source]
    elif words := plain_words(source):
        commands = [words]
    else:
        from jobfit.command.template import parse

        commands = [[word.text for word in command.words] for command in parse(source).syntax.commands]
    values: dict[str, str] = {}
    position = 0
    for command in commands:
        for key, value in _arguments(command):
            position += not key
            key = key or f"argument {position}"
            key += f" {len(values)}" * (key in values)
            if " " in value or "(" in value:  # In a line of code, it is the numbers that tend to vary.
                numbers = re.findall(r"(?<![\w.])[0-9][0-9._]*(?:e[0-9]+)?", value)[:_NUMBERS_IN_CODE]
                values.update(
                    (f"number {n} in {key}", text.replace("_", "")) for n, text in enumerate(numbers, 1)
                )
                value = re.sub(r"[0-9]+", "0", value)
            if "{" not in value:
                values[key] = value
    return values


def _arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each value with the name of its flag or variable, or with none."""
    program, flag = program_index(words), ""
    for index, word in enumerate(words):
        if index == program:
            continue
        if word[:1] != "-" and "=" not in word:
            yield flag, word
            flag = ""
        elif joined := re.fullmatch(r"-*([A-Za-z_][\w.-]*)=(.*)|-([A-Za-z@]*)([0-9].*)", word, re.S):
            yield joined[1] or joined[3] or flag, joined[2] or joined[4] or ""
            flag = ""
        elif word[:1] == "-":
            flag = word.lstrip("-")
        else:
            yield flag, word
            flag = ""


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST else f"#{zlib.crc32(value.encode(errors='replace')):08x}"
