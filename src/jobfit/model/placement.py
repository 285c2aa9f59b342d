"""Reads and checks what a step says to a scheduler: names, directives, types of GPU and checkpoints."""

import re
from typing import Any

from jobfit.model.errors import InputError
from jobfit.model.plan import Checkpoint
from jobfit.model.units import format_duration, parse_duration, parse_gpus


def check_word(text: str) -> str:
    """Refuses a name that would need quotes in a directive, whose rules differ between schedulers."""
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


def check_own_directive(text: str) -> str:
    """Checks a directive of a submission or a step, and refuses placeholders in it."""
    if placeholder := re.search(r"\{\w[\w.:|]*\}", text):
        raise InputError(f"a directive takes no values, so it cannot hold {placeholder[0]}. Write it out.")
    if not text.strip():
        raise InputError("a directive cannot be empty.")
    return check_directive(text)


def parse_typed_gpus(text: str) -> dict[str, Any]:
    """Returns the fields of a need, from `2`, `0.25` or `a100:2`."""
    gpu_type, amount = parse_gpu_type(text)
    if re.fullmatch(r"[A-Za-z]\w*", amount):
        raise InputError(f"{text!r} has no number of GPUs. For a type, write it like a100:1.")
    return {"gpus": parse_gpus(amount), "gpu_type": gpu_type}


def parse_checkpoint(text: str) -> Checkpoint:
    import signal

    name, at, lead = text.partition("@")
    name = name.upper().removeprefix("SIG")
    if not at or f"SIG{name}" not in signal.Signals.__members__ or name in ("KILL", "STOP"):
        raise InputError(
            "expected a signal that a program can catch, and how long before the limit, like USR1@5m,"
            f" not {text!r}."
        )
    if not (lead_s := parse_duration(lead)):
        raise InputError(f"{text!r} leaves the step no time to save its work. Write it like {name}@5m.")
    return Checkpoint(name, lead_s)


def checkpoint_problem(checkpoint: Checkpoint, limit_s: float | None) -> str | None:
    if not limit_s:
        return "its checkpoint comes before a time limit, and none is known, so it needs --time"
    if checkpoint.lead_s >= limit_s:
        lead, limit = format_duration(checkpoint.lead_s), format_duration(limit_s)
        return f"its checkpoint comes {lead} before a limit of {limit}, which leaves no time to work"
    return None
