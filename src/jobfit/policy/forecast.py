"""When a set of steps will have finished, from their learned sizes and durations."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jobfit.model.resources import Resources


class Finish(NamedTuple):
    """The time at which jobs are expected to have ended."""

    at: float
    is_complete: bool
    """If not, it will be later, since some steps were left out: unlearned, late, timed or on a cluster."""


class Work(NamedTuple):
    """Steps that are alike."""

    steps: int
    need: Resources
    seconds: float | None
    """This is what is left of each. None if the kind has never finished."""
    then_s: float = 0.0
    """These are the later steps of the same job, which can't start sooner. They are listed as work too."""
    max_running: int | None = None


def seconds_to_finish(work: Sequence[Work], pool: Resources) -> float | None:
    """Returns the time that the scarcest resource or the longest job takes, or None if that is unknown."""
    busy_s: defaultdict[str, float] = defaultdict(float)
    longest_s = 0.0
    for alike in work:
        if not alike.steps:
            continue
        shares = _shares(alike.need, pool)
        largest = max(shares.values(), default=0.0)
        if alike.seconds is None or largest > 1:
            return None
        at_once = min(int(1 / largest + 1e-9) if largest else alike.steps, alike.max_running or alike.steps)
        longest_s = max(longest_s, math.ceil(alike.steps / at_once) * alike.seconds + alike.then_s)
        for name, share in shares.items():
            busy_s[name] += share * alike.steps * alike.seconds
    return max([longest_s, *busy_s.values()])


def _shares(need: Resources, pool: Resources) -> dict[str, float]:
    amounts = {
        "cpus": (need.millicpus, pool.millicpus),
        "memory": (need.memory_bytes, pool.memory_bytes),
        "gpus": (need.gpus, pool.gpus),
        **{f"named {name}": (count, pool.named.get(name, 0)) for name, count in need.named.items()},
    }
    if pool.disk_bytes:
        amounts["disk"] = need.disk_bytes, pool.disk_bytes
    return {name: part / whole if whole else math.inf for name, (part, whole) in amounts.items() if part}
