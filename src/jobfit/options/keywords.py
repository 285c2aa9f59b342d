"""Python's keywords as a command's options.

They are spelt out as the words that a user would type, and parsed as the command's are. So every option
that a command has is a keyword too, with the same meaning and the same checks.
"""

import datetime
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from jobfit.model.errors import InputError, did_you_mean


def parser_of(name: str, declare_options: Callable[[Any], Any]) -> click.Command:
    """Makes a command that only parses, from the decorator that declares a real command's options."""
    return click.command(name)(declare_options(lambda: None))


def parse_keywords(
    command: click.Command, keywords: Mapping[str, Any], arguments: Sequence[Any]
) -> tuple[dict[str, Any], list[str]]:
    """Returns the parsed options, and their words. `from_` stands for `from`, and None for no option."""
    options = {
        flag[2:].replace("-", "_"): option
        for option in command.params
        for flag in option.opts
        if isinstance(option, click.Option) and flag.startswith("--")
    }
    words: list[str] = []
    for keyword, value in keywords.items():
        if not (option := options.get(name := keyword.removesuffix("_"))):
            raise InputError(f"{command.name} has no option {keyword!r}.{did_you_mean(name, options)}")
        if value is not None:
            words += _words(option, name, value)
    if arguments:
        words += ["--", *(_text("the command", argument) for argument in arguments)]
    try:
        return command.make_context(command.name, list(words)).params, words
    except click.UsageError as error:
        raise InputError(error.format_message()) from None


def _words(option: click.Option, name: str, value: Any) -> Iterator[str]:
    flag = f"--{name.replace('_', '-')}"
    if option.is_flag:
        if value not in (True, False):
            raise InputError(f"{name} is True or False, not {value!r}.")
        yield from [flag] if value else option.secondary_opts[:1]
    elif option.multiple and isinstance(value, Mapping):
        yield from (f"{flag}={key}={_values(name, each)}" for key, each in value.items())
    elif option.multiple and _is_several(value):
        yield from (f"{flag}={_text(name, each)}" for each in value)
    else:
        yield f"{flag}={_text(name, value)}"


def _values(name: str, value: Any) -> str:
    if not _is_several(value):
        return _text(name, value)
    texts = [_text(name, each) for each in value]
    for text in (
        text for text in texts if text != text.strip() or re.fullmatch(r"[-+\d.]+\.\.[-+\d.]+", text)
    ):
        raise InputError(f"{name} would not keep the item {text!r} as it is. Give such values with lines=.")
    return ",".join(text.replace(",", "\\,") for text in texts)


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))


def _text(name: str, value: Any) -> str:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="seconds")
    if value is None or _is_several(value):
        raise InputError(f"{name} takes text, a number or a path here, not {value!r}.")
    return str(value)
