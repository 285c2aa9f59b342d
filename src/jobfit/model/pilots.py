"""Partitions, and the demand that their pilots serve."""

from typing import NamedTuple

from jobfit.model.resources import Resources
from jobfit.model.units import MAX_BYTES, MIB

SORT_KEYS = ("gpus", "memory", "cpus", "disk", "count")
USUAL_TIME_S = 4 * 3600.0
"""A pilot, or a worker's job, asks for this much unless the configuration says otherwise."""
_WIND_DOWN_S = 300.0


def room_of(shape: Resources) -> Resources:
    """Returns what an empty pilot of this shape can take on. One that asks for no disk does not count it."""
    return shape._replace(disk_bytes=shape.disk_bytes or MAX_BYTES)


def overhead_bytes(shape: Resources) -> int:
    """Returns what to allow for a pilot and its keepers, and for steps that grow between two samples."""
    return 64 * MIB + 16 * MIB * shape.millicpus // 1000 + shape.memory_bytes // 50


def memory_for_steps(shape: Resources) -> int:
    return shape.memory_bytes - min(overhead_bytes(shape), shape.memory_bytes // 4)


class Demand(NamedTuple):
    """Waiting jobs that need the same."""

    need: Resources
    jobs: int = 1
    time_s: float | None = None
    """This is how long a pilot must still have. None is unknown."""
    os: str | None = None


class Bounds(NamedTuple):
    """The sizes of the jobs that a partition takes. Both ends count."""

    least: Resources
    most: Resources
    os: str | None = None

    def admit(self, need: Resources, os: str | None = None) -> bool:
        return not (self.most.lacks(need) or need.lacks(self.least) or (os and self.os and os != self.os))


class Partition(NamedTuple):
    name: str
    bounds: Bounds
    fixed: Resources | None
    """None sizes each pilot to the demand."""
    time_s: float
    """This is what is asked of the scheduler."""
    whole_node: bool = False
    bytes_per_core: int | None = None
    memory_margin: float = 1.0
    counts_address_space: bool = False
    """Its scheduler limits virtual size, not resident size."""
    payload: str | None = None
    """This is a shell line that runs in place of jobfit's own pilot."""
    retire_s: float = 0.0
    """In this last part of its life, a pilot starts nothing of unknown length."""
    idle_exit_s: float = 120.0
    join_s: float = 60.0
    """For this long after it starts, a payload is not yet expected to have lowered the demand."""
    max_total: int = 10
    max_idle: int = 2
    per_round: int = 5
    arrays: bool = True
    max_failures: int = 3
    pause_s: float = 600.0

    @property
    def lifetime_s(self) -> float:
        """Returns how long a pilot works, so that it ends in good order before the scheduler ends it."""
        return self.time_s - min(_WIND_DOWN_S, self.time_s / 10)

    def admits(self, demand: Demand) -> bool:
        return self.bounds.admit(demand.need, demand.os) and (demand.time_s or 0) <= self.lifetime_s
