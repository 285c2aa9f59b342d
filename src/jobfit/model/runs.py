"""A finished run of a step, which is what jobfit learns from."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from jobfit.model.plan import EMPTY
from jobfit.model.resources import Resources, Usage

HISTORY_RUNS = 200


class Features(NamedTuple):
    """What is known of a step before it runs, and its needs may follow."""

    input_bytes: int | None = None
    values: Mapping[str, str] = EMPTY
    """The numbers of its command and checksums of its words, by the name of their placeholder or flag."""


@lru_cache(maxsize=4096)
def as_number(text: str) -> float | None:
    """Reads `32`, `1e-3` or `4G`."""
    match = re.fullmatch(r"(-?[0-9]{0,18}\.?[0-9]{1,18}(?:e-?[0-9]{1,2})?)([kmgt]?)", text, re.I)
    return float(match[1]) * float(1000 ** " kmgt".index(match[2].lower() or " ")) if match else None


class Run(NamedTuple):
    """An attempt that succeeded, or that ran out of memory."""

    input_bytes: int | None
    duration_s: float | None
    granted: Resources
    used: Usage
    out_of_memory: bool = False
    """Its memory is then a lower bound, and the rest says nothing."""
    crowded: bool = False
    """The machine was oversubscribed, so its CPU use is too low."""
    self_sized_cpus: bool = False
    self_sized_memory: bool = False
    values: Mapping[str, str] | None = None
    """None if they are not known, as in an export or a run of the first release."""
    mean_bytes: int | None = None
    """Its memory, averaged over the time for which it ran."""
    trial: bool = False
    threads: int | None = None
    """How many it was told to start, if that is known."""

    @property
    def features(self) -> Features:
        return Features(self.input_bytes, self.values or EMPTY)


class DatedRun(NamedTuple):
    ended_at: float
    run: Run
