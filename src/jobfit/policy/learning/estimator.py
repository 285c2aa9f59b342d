"""What the next run of a kind will need, from its latest runs.

A model is a function of the runs that it holds, so the stored history is all the state there is. Fitting is
the costly part: it happens when an estimate is asked for, after a surprise or once enough runs have come in.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobfit.model.runs import HISTORY_RUNS, Run
from jobfit.model.units import MIB, format_size
from jobfit.policy.learning.peaks import LEAST_MEMORY_BYTES, Peak, PeakModel
from jobfit.policy.learning.trend import Trend, fit_trend, last_change

_REFITS_PER_HISTORY = 8
_RECENT_RUNS = 30
_CPU_RUNS = 7
_OVER_A_MISS = 1.25
_LEAST_CPUS = 0.05
_TOO_SHORT_TO_WAIT_S = 0.05  # in a shorter run, starting up looks like waiting
_CROWDING = 4  # by how much a crowded machine may have slowed a step


class Estimate(NamedTuple):
    """None was never measured. Sizes include their margin."""

    cpus: float | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    virtual_bytes: int | None = None
    duration_s: float | None = None
    """This is the typical duration."""
    longest_s: float | None = None
    """This is a safe upper bound."""
    why: str = ""
    """This is where the memory figure comes from."""
    typical_memory_bytes: int | None = None
    busiest_cpus: float | None = None
    given_millicpus: int = 0
    """This is what runs that size themselves from their grant were given."""
    given_memory_bytes: int = 0


class KindModel:
    """Learns one kind of step."""

    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self.runs = deque(runs, maxlen=HISTORY_RUNS)
        self._memory: _MemoryFit | None = None
        self._rest: _RecentFit | None = None
        self._runs_until_refit = 0
        self._latest: tuple[int | None, Estimate] | None = None

    def add(self, run: Run) -> None:
        if self._runs_until_refit > 1 and self._memory and self._rest:
            self._runs_until_refit -= 1
            expected = self._estimate(run.input_bytes)
            if _memory_surprises(run, expected) or self._memory.misses:
                self._memory = self._latest = None
            if _rest_surprises(run, expected):
                self._rest = self._latest = None
        else:
            self._memory = self._rest = self._latest = None
        self.runs.append(run)

    def estimate(self, input_bytes: int | None) -> Estimate | None:
        """Returns None until there is a run to learn from."""
        return self._estimate(input_bytes) if self.runs else None

    def after_miss(self, granted_bytes: int, input_bytes: int | None) -> int:
        """Returns the next grant for a run that needed more than `granted_bytes`."""
        estimate_bytes = self._estimate(input_bytes).memory_bytes or 0
        peaks = self._memory.peaks if self._memory else None
        size = peaks.after_miss(granted_bytes, input_bytes) if peaks else 2 * granted_bytes
        return max(math.ceil(size), estimate_bytes, LEAST_MEMORY_BYTES)

    def _estimate(self, input_bytes: int | None) -> Estimate:
        if self._latest and self._latest[0] == input_bytes:
            return self._latest[1]
        if not (self._memory or self._rest):
            # Fitting takes as long as a very short step does, and a surprise brings it on anyway.
            is_brief = bool(self.runs) and (self.runs[-1].duration_s or math.inf) < _TOO_SHORT_TO_WAIT_S
            self._runs_until_refit = 1 + len(self.runs) // (1 if is_brief else _REFITS_PER_HISTORY)
        memory = self._memory = self._memory or _MemoryFit(list(self.runs))
        rest = self._rest = self._rest or _RecentFit(list(self.runs))

        typical_bytes, memory_bytes, missed_bytes, why = memory.predict(input_bytes)
        duration, disk, virtual = rest.duration, rest.disk, rest.virtual
        margin = 1.05 + 0.2 * rest.doubt
        estimate = Estimate(
            rest.cpus,
            memory_bytes,
            int(disk.upper(input_bytes) * margin) if disk else None,
            int(virtual.upper(input_bytes) * margin) if virtual else None,
            duration.typical(input_bytes) if duration else None,
            duration.safe(input_bytes) * (1.25 + rest.doubt) if duration else None,
            why,
            typical_bytes,
            rest.busiest_cpus,
            rest.given_millicpus,
            max(rest.given_memory_bytes, int(_OVER_A_MISS * missed_bytes)),
        )
        self._latest = input_bytes, estimate
        return estimate


def _memory_surprises(run: Run, expected: Estimate) -> bool:
    if (used_bytes := run.used.memory_bytes) is None or run.out_of_memory:
        return run.out_of_memory
    too_low = max(used_bytes, LEAST_MEMORY_BYTES) < 0.8 * (expected.typical_memory_bytes or 0)
    return too_low or used_bytes > (expected.memory_bytes or 0)


def _rest_surprises(run: Run, expected: Estimate) -> bool:
    if (run.used.disk_bytes or 0) > (expected.disk_bytes or 0) + MIB:
        return True
    if run.self_sized_memory and run.granted.memory_bytes > expected.given_memory_bytes:
        return True
    duration_s, cpus = run.duration_s, run.used.cpus
    if duration_s is not None and not 0.5 <= (duration_s + 0.5) / ((expected.duration_s or 0) + 0.5) <= 2:
        return True
    return cpus is not None and not 0.5 <= (_cpus_wanted(run) + 0.1) / ((expected.cpus or 0) + 0.1) <= 1.5


class _MemoryFit:
    def __init__(self, runs: Sequence[Run]) -> None:
        peaks = [
            Peak(run.input_bytes or 0, run.used.memory_bytes or 1, run.duration_s or 0.0)
            for run in runs
            if run.used.memory_bytes is not None and not run.out_of_memory
        ]
        change = last_change([p.input_bytes for p in peaks], [max(p[1], LEAST_MEMORY_BYTES) for p in peaks])
        self.peaks = PeakModel(peaks[change:]) if peaks else None
        self.misses = _open_misses(runs[-_RECENT_RUNS:])
        self._why = self.peaks.why if self.peaks else ""
        if change:
            self._why += ", since its use changed"

    def predict(self, input_bytes: int | None) -> tuple[int | None, int | None, int, str]:
        """Returns the typical peak, the grant, the most that a like run was found to lack, and the reason."""
        typical, grant = self.peaks.predict(input_bytes) if self.peaks else (0.0, 0.0)
        missed = max((lower for size, lower in self.misses if (input_bytes or 0) >= 0.9 * size), default=0)
        if _OVER_A_MISS * missed > grant:
            why = f"a run needed more than {format_size(missed)}"
            return missed, max(int(_OVER_A_MISS * missed), LEAST_MEMORY_BYTES), missed, why
        if not self.peaks:
            return None, None, missed, ""
        return int(typical), max(math.ceil(grant), LEAST_MEMORY_BYTES), missed, self._why


class _RecentFit:
    """All but memory. Being wrong about these costs less, so a few of the latest runs will do."""

    def __init__(self, runs: Sequence[Run]) -> None:
        recent = [run for run in runs[-2 * _RECENT_RUNS :] if not run.out_of_memory][-_RECENT_RUNS:]
        self.doubt = 1 / max(1, len(recent))
        self.duration = _trend(recent, [run.duration_s for run in recent], noise=_TOO_SHORT_TO_WAIT_S)
        self.disk = _trend(recent, [run.used.disk_bytes for run in recent], noise=MIB)
        self.virtual = _trend(recent, [run.used.virtual_bytes for run in recent], noise=MIB)
        wanted = [_cpus_wanted(run) for run in recent if run.used.cpus is not None]
        self.cpus = _cpu_share(wanted[-_CPU_RUNS:]) if wanted else None
        self.busiest_cpus = max(wanted, default=None)
        self.given_millicpus = max((r.granted.millicpus for r in recent if r.self_sized_cpus), default=0)
        self.given_memory_bytes = max(
            (r.granted.memory_bytes for r in recent if r.self_sized_memory), default=0
        )


def _trend(runs: Sequence[Run], measured: Sequence[float | None], noise: float) -> Trend | None:
    sizes = [run.input_bytes or 0 for run, value in zip(runs, measured, strict=True) if value is not None]
    values = [max(0.0, value) for value in measured if value is not None]
    if not values:
        return None
    change = last_change(sizes, [max(value, noise) for value in values])
    return fit_trend(sizes[change:], values[change:])


def _open_misses(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """Returns the input size and lower bound of each miss, until a like run has finished."""
    misses: list[tuple[int, int]] = []
    for run in runs:
        if run.out_of_memory:
            misses.append((run.input_bytes or 0, max(run.granted.memory_bytes, run.used.memory_bytes or 0)))
        elif misses and (peak_bytes := run.used.memory_bytes) is not None:
            size = run.input_bytes or 0
            misses = [miss for miss in misses if miss[0] > size or miss[1] > peak_bytes]
    return misses


def _cpus_wanted(run: Run) -> float:
    """Returns what the run would have used on an idle machine."""
    cpus = run.used.cpus or 0.0
    if run.duration_s is not None and run.duration_s < _TOO_SHORT_TO_WAIT_S:
        return 1.0
    if run.crowded:
        return max(cpus, min(cpus * _CROWDING, max(1.0, run.granted.millicpus / 1000)))
    return cpus


def _cpu_share(wanted: Sequence[float]) -> float:
    """Returns the upper quartile, in a size that packs well."""
    cpus = sorted(wanted)[len(wanted) * 3 // 4]
    whole = round(cpus)
    if abs(cpus - whole) < 0.15 * whole:  # or two steps that measure 1.02 would not share two cores
        return float(whole)
    return max(_LEAST_CPUS, math.ceil(cpus * 20) / 20)
