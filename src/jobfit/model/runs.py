"""A finished run of a step, which is what jobfit learns from."""

from typing import NamedTuple

from jobfit.model.resources import Resources, Usage

HISTORY_RUNS = 200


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


class DatedRun(NamedTuple):
    ended_at: float
    run: Run
