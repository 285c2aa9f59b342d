"""Amounts of a machine: a pool, a grant, a pilot's size, and what an attempt used."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jobfit.model.plan import EMPTY
from jobfit.model.states import WaitReason
from jobfit.model.units import MAX_BYTES, format_size, from_millicpus


class Resources(NamedTuple):
    """Amounts of CPU, memory, disk and more. They are integers, so that sums are always exact."""

    millicpus: int = 0
    memory_bytes: int = 0
    disk_bytes: int = 0
    gpus: int = 0
    named: Mapping[str, int] = EMPTY

    def __hash__(self) -> int:
        return hash((self.millicpus, self.memory_bytes, self.disk_bytes, self.gpus))

    def lacks(self, need: "Resources") -> WaitReason | None:
        """Returns the first resource that `need` asks for and does not find."""
        if need.millicpus > self.millicpus and need.millicpus:
            return "cpus"
        if need.memory_bytes > self.memory_bytes and need.memory_bytes:
            return "memory"
        if need.disk_bytes > self.disk_bytes and need.disk_bytes:
            return "disk"
        if need.gpus > self.gpus and need.gpus:
            return "gpus"
        if need.named and any(n > max(0, self.named.get(name, 0)) for name, n in need.named.items()):
            return "resource"
        return None

    def plus(self, amount: "Resources", times: int = 1) -> "Resources":
        """Adds or takes off another's amounts. The result may be negative."""
        return Resources(
            millicpus=self.millicpus + times * amount.millicpus,
            memory_bytes=self.memory_bytes + times * amount.memory_bytes,
            disk_bytes=self.disk_bytes + times * amount.disk_bytes,
            gpus=self.gpus + times * amount.gpus,
            named=self.named
            and {name: n + times * amount.named.get(name, 0) for name, n in self.named.items()},
        )

    def amounts(self) -> dict[str, int]:
        """Returns all but the named resources, under the names of their fields."""
        return {field: amount for field, amount in self._asdict().items() if field != "named"}

    def combine(self, other: "Resources", choose: Callable[[int, int], int]) -> "Resources":
        """Applies a function, such as `min` or `max`, to each pair of the two's `amounts`."""
        chosen: dict[str, Any] = {name: choose(n, getattr(other, name)) for name, n in self.amounts().items()}
        return self._replace(**chosen)

    def describe(self) -> str:
        cpus = from_millicpus(self.millicpus)
        words = [f"{cpus:g} CPU{'s' * (cpus != 1)}"] * bool(cpus)
        words += [format_size(self.memory_bytes)] * bool(self.memory_bytes)
        words += [f"{format_size(self.disk_bytes)} of disk"] * (0 < self.disk_bytes < MAX_BYTES)
        return ", ".join(words + [f"{self.gpus} GPU{'s' * (self.gpus != 1)}"] * bool(self.gpus))


class Usage(NamedTuple):
    """What a whole process tree used. A field is None if it was not measured."""

    cpus: float | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    virtual_bytes: int | None = None
