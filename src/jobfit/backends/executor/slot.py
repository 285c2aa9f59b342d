"""An attempt that holds a part of the pool, and what its samples have shown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jobfit.formats.records import LiveUse
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import Features
from jobfit.model.units import MIB
from jobfit.policy.planner import Running
from jobfit.policy.sizing import Sibling

_MATERIAL_GROWTH = 1.05
_GROWING_S = 0.5
"""A step counts as growing for this long after a sample that rose."""
_SAMPLES_AHEAD = 2


@dataclass(eq=False)
class Slot:
    """An attempt that a keeper has been given, or is about to be."""

    job_id: int
    serial: int
    record: str
    kind: str
    grant: Resources
    running: Running
    gpu_ids: Sequence[str] = ()
    card_share: float = 0
    features: Features = Features()  # noqa: RUF009 (it is immutable)
    batch: int = 0
    may_rerun: bool = False
    cpus_are_declared: bool = False
    is_trial: bool = False
    admitted_bytes: int | None = None
    """If it was admitted by its mean use, this is what was counted."""
    device: int | None = None
    """This is the file system that it is expected to fill."""
    is_known_to_run: bool = True
    is_withdrawn: bool = False
    is_suspended: bool = False
    stopping: bool = False
    keeper_problem: str | None = None
    use: LiveUse | None = None
    grown_to_bytes: int = 0
    grew_at: float = math.inf
    """This is when its peak last rose materially."""
    rise_bytes: int = 0
    rose_at: float = -math.inf
    """This is when its memory last rose at all."""
    crowding: int = 0
    """This counts the samples that found the machine crowded, less those that did not."""

    @property
    def used_bytes(self) -> int:
        return self.use.memory_bytes if self.use else 0

    @property
    def peak_bytes(self) -> int:
        return self.use.peak_bytes if self.use else 0

    @property
    def reserved_bytes(self) -> int:
        return self.admitted_bytes or self.grant.memory_bytes

    def note_use(self, use: LiveUse, now: float) -> None:
        if (rise_bytes := use.memory_bytes - self.used_bytes) > max(MIB, self.used_bytes // 100):
            self.rise_bytes = max(rise_bytes, self.rise_bytes // 2 if self.growth_bytes(now) else 0)
            self.rose_at = now
        if use.peak_bytes > self.grown_to_bytes * _MATERIAL_GROWTH or not self.use:
            self.grown_to_bytes, self.grew_at = use.peak_bytes, now
        self.use = use

    def growth_bytes(self, now: float) -> int:
        """Returns what it may add before the guard could next suspend it."""
        return _SAMPLES_AHEAD * self.rise_bytes if self.is_suspended or now - self.rose_at < _GROWING_S else 0

    def as_sibling(self, now: float) -> Sibling:
        used = Usage(self.use.cpus, self.use.peak_bytes) if self.use else Usage()
        return Sibling(
            0 if self.is_suspended else max(0, now - self.grew_at), used, self.features, self.is_trial
        )
