"""Checks the names and directives that say where in a cluster a step goes."""

import re

from jobfit.model.errors import InputError


def check_word(text: str) -> str:
    """A name goes into a directive bare, so that no scheduler's quoting rules matter."""
    if not re.fullmatch(r"[\w@*][\w.,@*+/-]*", text, re.ASCII):
        raise InputError(f"expected one name of letters, digits and _.,@*+/-, not {text!r}.")
    return text


def check_directive(text: str) -> str:
    if not text.isprintable():
        raise InputError(f"{text!r} holds a line break or another control character. Remove it.")
    return text


def parse_gpu_type(text: str) -> tuple[str | None, str]:
    """Splits `a100:2` into the type and the amount."""
    gpu_type, colon, amount = text.rpartition(":")
    if colon and not re.fullmatch(r"\w[\w.+-]*", gpu_type, re.ASCII):
        raise InputError(f"expected a type of GPU and a number, as in a100:2, not {text!r}.")
    return gpu_type or None, amount
