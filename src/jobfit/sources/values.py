"""`KEY=VALUE` options, and the input files among a job's values."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from jobfit.command.paths import absolute, check_exists, inside
from jobfit.command.placeholders import NAME, Placeholder, column_key, placeholder_at
from jobfit.model.errors import InputError
from jobfit.model.plan import JobSpec, Plan
from jobfit.system.caller import Caller


def check_key(key: str, where: str) -> None:
    if not re.fullmatch(NAME, key):
        raise InputError(f"{where}: {key!r} can't be a name. Use letters, digits and _.")
    if key != "ThreadN" and Placeholder("", key, None, None).is_built_in:
        raise InputError(f"{where}: {{{key}}} is a built-in placeholder. Choose another name.")


def check_variable(name: str, where: str) -> None:
    if not (name.isascii() and name.isidentifier()):
        raise InputError(f"{where}: {name!r} can't be the name of an environment variable.")


def check_text(texts: Iterable[str], where: str) -> None:
    """Refuses text that no program can be given: a NUL byte, or half of a surrogate pair."""
    for text in texts:
        try:
            if b"\0" in os.fsencode(text):
                raise InputError(f"{where} holds a NUL byte, which no command can.")
        except UnicodeEncodeError:
            raise InputError(
                f"{where} holds a character that this locale lacks. Set LC_ALL=C.UTF-8."
            ) from None


def parse_pairs(option: str, texts: Iterable[str]) -> dict[str, str]:
    """Reads `KEY=VALUE` pairs. The last for a key wins, so that a wrapper's options can be overridden."""
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{option} {text!r} has no '='. Write {option} KEY=VALUE.")
        (check_variable if option == "--env" else check_key)(key, option)
        pairs[key] = value
    return pairs


def split_key(text: str, default: str) -> tuple[str, str]:
    """Reads `[KEY=]TEXT`."""
    key, equals, rest = text.partition("=")
    return (key, rest) if equals and re.fullmatch(NAME, key) else (default, text)


def with_params(plan: Plan, job: JobSpec, params: Iterable[str], caller: Caller) -> JobSpec:
    """Returns the job with `--param` values in place of its own, as when it is resumed."""
    values, inputs = dict(job.values), list(job.inputs)
    for key, value in parse_pairs("--param", params).items():
        if key in plan.references:
            raise InputError(f"--param {key}: that is a reference. Submit again with --ref to change it.")
        if key not in values and column_key(key) in plan.columns:
            key = column_key(key)
        if values.get(key) in inputs:
            value = absolute(value, caller.path("."), caller.environment.get("HOME"))
            check_exists(value, f"--param {key}")
            inputs[inputs.index(values[key])] = value
        values[key] = value
    return job._replace(values=values, inputs=tuple(inputs))


class InputReader(NamedTuple):
    """Makes input entries absolute, and checks them."""

    uploads: str
    check_files: bool
    home: str | None

    def one(self, entry: str, base: str, where: str) -> str:
        token = placeholder_at(entry, 0) if entry.startswith("{") else None
        if token and token.text == entry and token.is_built_in:
            if token.name == "History":
                inside("/workspace", token.parse_argument().text, entry)
                return entry  # only the state knows that job's folder
            if token.name == "Uploaded":
                entry = inside(self.uploads, token.parse_argument().text, entry)
        if not entry:
            raise InputError(f"{where}: the path is empty.")
        path = absolute(entry, base, self.home)
        if self.check_files:
            check_exists(path, where)
        return path

    def several(self, text: str, base: str, where: str) -> list[str]:
        """Reads one path, or a list written as in BioQueue: `a.fq;b.fq;`."""
        if ";" not in text or os.path.lexists(os.path.join(base, text)):
            return [self.one(text, base, where)]
        return [self.one(entry.strip(), base, where) for entry in text.split(";") if entry.strip()]


def history_ids(texts: Iterable[str]) -> set[int]:
    pattern = r"(?<![\\$])(?<!\\\{)\{History:([1-9][0-9]{0,17})-"
    return {int(found) for text in texts if "History:" in text for found in re.findall(pattern, text)}
