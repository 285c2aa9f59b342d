"""What the next run of a kind will need, from its latest runs.

A model is a function of the runs that it holds, so the stored history is all the state there is. Fitting is
the costly part: it happens when an estimate is asked for, after a surprise or once enough runs have come in.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobfit.model.resources import Resources, Usage
from jobfit.model.units import MIB, format_size
from jobfit.policy.curves import fit_trend
from jobfit.policy.peaks import Peak, PeakModel

HISTORY_RUNS = 200
LEAST_MEMORY_BYTES = 16 * MIB
"""No learned grant is smaller. Below this, a step's keeper and the noise of measuring outweigh the step."""

_RECENT_RUNS = 20  # what all but memory is learned from
_LEAST_CPUS = 0.05
_TOO_SHORT_TO_WAIT_S = 0.05  # in a shorter run, starting up looks like waiting
_CROWDING = 4  # by how much a crowded machine may have slowed a step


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


class Estimate(NamedTuple):
    """None was never measured. Sizes include their margin."""

    cpus: float | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    virtual_bytes: int | None = None
    duration_s: float | None = None
    """Typical."""
    longest_s: float | None = None
    """A safe upper bound."""
    why: str = ""
    """Where the memory figure comes from."""
    typical_memory_bytes: int | None = None
    busiest_cpus: float | None = None
    given_millicpus: int = 0
    """What runs that size themselves from their grant were given."""
    given_memory_bytes: int = 0


class KindModel:
    """Learns one kind of step."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = deque(runs, maxlen=HISTORY_RUNS)
        self._fit: _Fit | None = None
        self._runs_until_refit = 0
        self._latest: tuple[int | None, Estimate] | None = None

    def add(self, run: Run) -> None:
        self.runs.append(run)
        if self._fit is None:
            return
        self._runs_until_refit -= 1
        if self._runs_until_refit <= 0 or _surprises(run, self._estimate(self._fit, run.input_bytes)):
            self._fit = self._latest = None

    def estimate(self, input_bytes: int | None) -> Estimate | None:
        """None until there is a run to learn from."""
        return self._estimate(self._fitted(), input_bytes) if self.runs else None

    def after_miss(self, granted_bytes: int, input_bytes: int | None) -> int:
        """The next grant for a run that needed more than `granted_bytes`."""
        peaks = self._fitted().peaks
        size = 2 * granted_bytes
        if peaks and peaks.largest_bytes > granted_bytes:
            size = min(size, int(max(1.1 * peaks.largest_bytes, 1.25 * granted_bytes)))
        estimate = self.estimate(input_bytes)
        return max(size, (estimate and estimate.memory_bytes) or LEAST_MEMORY_BYTES)

    def _fitted(self) -> _Fit:
        if self._fit is None:
            self._fit = _Fit(list(self.runs))
            self._runs_until_refit = 1 + len(self.runs) // 8
        return self._fit

    def _estimate(self, fit: _Fit, input_bytes: int | None) -> Estimate:
        if self._latest is None or self._latest[0] != input_bytes:
            self._latest = input_bytes, fit.estimate(input_bytes)
        return self._latest[1]


def _surprises(run: Run, expected: Estimate) -> bool:
    """Whether this run should change the next grant at once."""
    used = run.used
    if run.out_of_memory:
        return True
    if used.memory_bytes is not None:
        if used.memory_bytes > (expected.memory_bytes or 0):
            return True
        if max(used.memory_bytes, LEAST_MEMORY_BYTES) < 0.7 * (expected.typical_memory_bytes or 0):
            return True
    if (used.disk_bytes or 0) > (expected.disk_bytes or 0) + MIB:
        return True
    if run.duration_s is None or run.duration_s < _TOO_SHORT_TO_WAIT_S:
        return False
    if not 0.5 <= (run.duration_s + 1) / ((expected.duration_s or 0) + 1) <= 2:
        return True
    return used.cpus is not None and not 0.5 <= (used.cpus + 0.2) / ((expected.cpus or 0) + 0.2) <= 1.5


class _Fit:
    def __init__(self, runs: Sequence[Run]) -> None:
        finished = [run for run in runs if not run.out_of_memory]
        peaks = [
            Peak(run.input_bytes, run.used.memory_bytes, run.duration_s or 0.0)
            for run in finished
            if run.used.memory_bytes is not None
        ]
        self.peaks = PeakModel(peaks) if peaks else None
        self._misses = _open_misses(runs[-_RECENT_RUNS:])

        recent = finished[-_RECENT_RUNS:]
        self._duration = fit_trend(
            [(r.input_bytes, r.duration_s) for r in recent if r.duration_s is not None]
        )
        self._disk = fit_trend(
            [(r.input_bytes, max(0, r.used.disk_bytes)) for r in recent if r.used.disk_bytes is not None]
        )
        self._virtual = fit_trend(
            [(r.input_bytes, r.used.virtual_bytes) for r in recent if r.used.virtual_bytes]
        )
        self._doubt = 1 / max(1, len(recent))
        self._cpus = _cpu_share(recent)
        self._busiest_cpus = max((_cpus_wanted(r) for r in recent if r.used.cpus is not None), default=None)
        self._given_millicpus = max((r.granted.millicpus for r in recent if r.self_sized_cpus), default=0)
        self._given_memory_bytes = max(
            (r.granted.memory_bytes for r in recent if r.self_sized_memory), default=0
        )

    def estimate(self, input_bytes: int | None) -> Estimate:
        memory_bytes = typical_bytes = None
        why = ""
        if self.peaks:
            typical, grant = self.peaks.predict(input_bytes)
            memory_bytes, typical_bytes, why = (
                max(int(grant), LEAST_MEMORY_BYTES),
                int(typical),
                self.peaks.why,
            )
        given_memory_bytes = self._given_memory_bytes
        for missed_input_bytes, missed_bytes in self._misses:
            if (input_bytes or 0) >= 0.9 * missed_input_bytes and 1.5 * missed_bytes > (memory_bytes or 0):
                memory_bytes, typical_bytes = max(int(1.5 * missed_bytes), LEAST_MEMORY_BYTES), missed_bytes
                why = f"a run needed more than {format_size(missed_bytes)}"
                given_memory_bytes = max(given_memory_bytes, memory_bytes)
        duration, disk, virtual = self._duration, self._disk, self._virtual
        margin = 1.05 + 0.2 * self._doubt
        return Estimate(
            self._cpus,
            memory_bytes,
            int(disk.upper(input_bytes) * margin) if disk else None,
            int(virtual.upper(input_bytes) * margin) if virtual else None,
            duration.typical(input_bytes) if duration else None,
            duration.upper(input_bytes) * (1.25 + self._doubt) if duration else None,
            why,
            typical_bytes,
            self._busiest_cpus,
            self._given_millicpus,
            given_memory_bytes,
        )


def _open_misses(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """The input size and lower bound of each run that ran out of memory, until a like one has finished."""
    misses: list[tuple[int, int]] = []
    for run in runs:
        if run.out_of_memory:
            misses.append((run.input_bytes or 0, max(run.granted.memory_bytes, run.used.memory_bytes or 0)))
        elif misses and (peak_bytes := run.used.memory_bytes) is not None:
            size = run.input_bytes or 0
            misses = [miss for miss in misses if miss[0] > size or miss[1] > peak_bytes]
    return misses


def _cpus_wanted(run: Run) -> float:
    """What the run would have used on an idle machine."""
    cpus = run.used.cpus or 0.0
    if run.duration_s is not None and run.duration_s < _TOO_SHORT_TO_WAIT_S:
        return 1.0
    if run.crowded:
        return max(cpus, min(cpus * _CROWDING, max(1.0, run.granted.millicpus / 1000)))
    return cpus


def _cpu_share(runs: Sequence[Run]) -> float | None:
    """The upper quartile of the latest runs, in a size that packs well."""
    wanted = sorted([_cpus_wanted(run) for run in runs if run.used.cpus is not None][-7:])
    if not wanted:
        return None
    cpus = wanted[len(wanted) * 3 // 4]
    whole = round(cpus)
    if abs(cpus - whole) <= 0.15 * whole:  # or two steps that measure 1.02 would not share two cores
        return float(whole)
    return max(_LEAST_CPUS, math.ceil(cpus * 20) / 20)
