"""A protocol as jobfit holds it, whichever format its file had."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jobfit.command.programs import base_name
from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_STEPS
from jobfit.model.plan import EMPTY, Step


class Stage(NamedTuple):
    name: str
    per: tuple[str, ...]
    steps: tuple[Step, ...]
    when: Mapping[str, tuple[str, ...]] = EMPTY
    after: tuple[str, ...] = ()
    across: tuple[str, ...] = ()


class Protocol(NamedTuple):
    """What a submission runs. A plain command is a protocol of one step, and a barrier one of none."""

    name: str
    steps: tuple[Step, ...]
    gather: tuple[Step, ...] = ()
    inputs: tuple[str, ...] = ()
    params: Mapping[str, str] = EMPTY
    references: Mapping[str, str] = EMPTY
    description: str = ""
    reference_descriptions: Mapping[str, str] = EMPTY
    """A BioQueue export describes its references, but holds no paths."""
    stages: tuple[Stage, ...] = ()
    lists: Mapping[str, tuple[str, ...]] = EMPTY
    files: tuple[str, ...] = ()
    """The files that its lists were read from."""

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return (*self.steps, *self.gather, *(step for stage in self.stages for step in stage.steps))

    def with_steps(self, change: Callable[[Step], Step]) -> "Protocol":
        return self._replace(
            steps=tuple(map(change, self.steps)),
            gather=tuple(map(change, self.gather)),
            stages=tuple(stage._replace(steps=tuple(map(change, stage.steps))) for stage in self.stages),
        )


def check_step_count(count: int, path: str) -> None:
    if count > MAX_STEPS:
        raise InputError(f"{path} has {count:,} steps, past the limit of {MAX_STEPS:,} in a protocol.")


def default_step_name(run: str, taken: set[str]) -> str:
    """Names a step after its program, with a number if another step has that name."""
    program = base_name(next(iter(run.split()), ""))
    stem = name = program if re.fullmatch(r"[A-Za-z_][\w.+-]{0,60}", program) else "step"
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name)
    return name
