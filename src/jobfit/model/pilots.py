"""Partitions, and the demand that their pilots serve."""

from __future__ import annotations

from typing import NamedTuple

from jobfit.model.units import MAX_BYTES, MIB, format_size, from_millicpus

SORT_KEYS = ("gpus", "memory", "cpus", "disk", "count")
_WIND_DOWN_S = 300.0


class Shape(NamedTuple):
    """What a job needs, or what a pilot has."""

    millicpus: int = 0
    memory_bytes: int = 0
    disk_bytes: int = 0
    gpus: int = 0

    @property
    def room(self) -> Shape:
        """Of an empty pilot. One that asks for no disk does not count it."""
        return self._replace(disk_bytes=self.disk_bytes or MAX_BYTES)

    @property
    def own_bytes(self) -> int:
        """What to allow for a pilot and its keepers, and for steps that grow between two samples."""
        return 64 * MIB + 16 * MIB * self.millicpus // 1000 + self.memory_bytes // 50

    @property
    def usable_bytes(self) -> int:
        """The rest of a pilot's memory."""
        return self.memory_bytes - min(self.own_bytes, self.memory_bytes // 4)

    def holds(self, need: Shape) -> bool:
        return all(amount <= most for amount, most in zip(need, self, strict=True))

    def describe(self) -> str:
        cpus = from_millicpus(self.millicpus)
        words = [f"{cpus:g} CPU{'s' * (cpus != 1)}"] * bool(cpus)
        words += [format_size(self.memory_bytes)] * bool(self.memory_bytes)
        words += [f"{format_size(self.disk_bytes)} of disk"] * (0 < self.disk_bytes < MAX_BYTES)
        return ", ".join(words + [f"{self.gpus} GPU{'s' * (self.gpus != 1)}"] * bool(self.gpus))


class Demand(NamedTuple):
    """Waiting jobs that need the same."""

    need: Shape
    jobs: int = 1
    time_s: float | None = None
    """How long a pilot must still have. None is unknown."""
    os: str | None = None


class Bounds(NamedTuple):
    """The jobs that a partition takes. Both ends count."""

    least: Shape
    most: Shape
    os: str | None = None

    def admit(self, need: Shape, os: str | None = None) -> bool:
        return self.most.holds(need) and need.holds(self.least) and (not (os and self.os) or os == self.os)


class Partition(NamedTuple):
    name: str
    bounds: Bounds
    fixed: Shape | None
    """None sizes each pilot to the demand."""
    time_s: float
    """What is asked of the scheduler."""
    whole_node: bool = False
    bytes_per_core: int | None = None
    memory_margin: float = 1.0
    counts_address_space: bool = False
    """Its scheduler limits virtual size, not resident size."""
    payload: str | None = None
    """A shell line that runs in place of jobfit's own pilot."""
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
        """A pilot ends by itself, in good order, before the scheduler ends it."""
        return self.time_s - min(_WIND_DOWN_S, self.time_s / 10)

    def admits(self, demand: Demand) -> bool:
        return self.bounds.admit(demand.need, demand.os) and (demand.time_s or 0) <= self.lifetime_s
