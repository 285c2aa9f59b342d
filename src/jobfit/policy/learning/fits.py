"""Fits one measure of a kind's runs, within the groups and over the size of its explanation."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from jobfit.model.runs import HISTORY_RUNS, Features, Run
from jobfit.model.units import format_size
from jobfit.policy.learning.explanation import Explanation
from jobfit.policy.learning.peaks import LEAST_MEMORY_BYTES, Peak, PeakModel
from jobfit.policy.learning.trend import Trend, fit_trend, last_change

T = TypeVar("T")
Measure = Callable[[Run], float | None]
Sized = Sequence[tuple[int, Run]]

OVER_A_MISS = 1.25
TOO_SHORT_TO_WAIT_S = 0.05  # In a shorter run, starting up looks like waiting.
RECENT_RUNS = 30
_CPU_RUNS = 7
_LEAST_CPUS = 0.05
_BUSY, _BEYOND_THREADS = 0.6, 1.25  # These are CPUs used for each thread that a run was told to start.
_CROWDING = 4  # A crowded machine may have slowed a step by this much.
_SUCCESSES_TO_FORGET = 3
_RUNS_TO_KNOW_THE_MEAN = 5


class Fits(Generic[T]):
    """Fits each group when it is first asked for. A group that has no run is fitted with all of them."""

    def __init__(self, explanation: Explanation, runs: Iterable[Run], fit: Callable[[Sized], T]) -> None:
        self.explanation, self._fit = explanation, fit
        self._all = deque((explanation.size(run.features) or 0, run) for run in runs)
        self._groups: dict[object, deque[tuple[int, Run]]] = {}
        self._fitted: dict[object, T] = {}
        for entry in self._all if explanation.group_keys else ():
            self._groups.setdefault(explanation.group(entry[1].features), deque()).append(entry)

    def add(self, run: Run, features: Features, refit: bool) -> None:
        """Adds a run. Its group is fitted again if asked, or if it has so few runs that each one counts."""
        explanation = self.explanation
        group, entry = explanation.group(features), (explanation.size(features) or 0, run)
        self._all.append(entry)
        if len(self._all) > HISTORY_RUNS:
            oldest = self._all.popleft()[1]
            if explanation.group_keys:
                self._groups[explanation.group(oldest.features)].popleft()
        if explanation.group_keys:
            self._groups.setdefault(group, deque()).append(entry)
            refit = refit or len(self._groups[group]) <= _RUNS_TO_KNOW_THE_MEAN
        if refit:
            self._fitted.pop(group, None)

    def at(self, features: Features) -> tuple[T, int | None]:
        """Returns the fit for a step, and the step's size in it."""
        if (group := self.explanation.group(features)) not in self._fitted:
            self._fitted[group] = self._fit(list(self._groups.get(group) or self._all))
        return self._fitted[group], self.explanation.size(features)

    def forget(self) -> None:
        self._fitted.clear()


class MemoryFit:
    def __init__(self, runs: Sized) -> None:
        peaks = [
            Peak(size, run.used.memory_bytes or 1, run.duration_s or 0.0)
            for size, run in runs
            if run.used.memory_bytes is not None and not run.out_of_memory
        ]
        change = last_change([p.input_bytes for p in peaks], [max(p[1], LEAST_MEMORY_BYTES) for p in peaks])
        self.peaks = PeakModel(peaks[change:]) if peaks else None
        self.has_changed = bool(change)
        self.misses = _open_misses(runs[-RECENT_RUNS:])
        means = [
            (run.mean_bytes, run.used.memory_bytes) for _, run in runs[-RECENT_RUNS:] if not run.out_of_memory
        ]
        shares = [mean / peak for mean, peak in means if mean and peak]
        is_well_known = len(shares) >= _RUNS_TO_KNOW_THE_MEAN and not self.misses
        self.mean_share = sum(shares) / len(shares) if is_well_known else None

    def predict(self, size: int | None) -> tuple[int | None, int | None, int, str | None]:
        """Returns the typical peak, the grant, the most that a like run lacked, and why if that decides."""
        typical, grant = self.peaks.predict(size) if self.peaks else (0.0, 0.0)
        missed = max((lower for at, lower, _ in self.misses if (size or 0) >= 0.9 * at), default=0)
        if OVER_A_MISS * missed > grant:
            why = f"a run needed more than {format_size(missed)}"
            return missed, max(int(OVER_A_MISS * missed), LEAST_MEMORY_BYTES), missed, why
        if not self.peaks:
            return None, None, missed, None
        return int(typical), max(math.ceil(grant), LEAST_MEMORY_BYTES), missed, None


def recent(runs: Sized) -> Sized:
    """Returns the latest runs that did not run out of memory, which do for all measures but memory."""
    return [each for each in runs[-2 * RECENT_RUNS :] if not each[1].out_of_memory][-RECENT_RUNS:]


def trend(measure: Measure, noise: float, runs: Sized) -> Trend | None:
    points = [
        (size, max(0.0, round(value, 6))) for size, run in recent(runs) if (value := measure(run)) is not None
    ]
    if not points:
        return None
    sizes, values = zip(*points, strict=True)
    change = last_change(sizes, [max(value, noise) for value in values])
    return fit_trend(sizes[change:], values[change:])


class CpuFit:
    def __init__(self, runs: Sized) -> None:
        self._wanted = [(size, cpus) for size, run in recent(runs) if (cpus := cpus_wanted(run)) is not None]
        self.busiest = max((cpus for _, cpus in self._wanted), default=None)
        self.given_millicpus = max(
            (r.granted.millicpus for _, r in recent(runs) if r.self_sized_cpus), default=0
        )
        told = [(r.threads, cpus, r) for _, r in recent(runs) if r.threads and (cpus := cpus_wanted(r))]
        has_left_threads_idle = any(threads > 1 and cpus < _BUSY * threads for threads, cpus, _ in told)
        self.useful_threads = max(1, round(self.busiest or 0)) if has_left_threads_idle else None
        kept_to = [
            threads
            for threads, cpus, run in told
            if _BUSY * threads <= cpus < _BUSY * (self.busiest or 0) and not run.crowded
        ]
        obeys = all(cpus <= _BEYOND_THREADS * threads for threads, cpus, _ in told)
        self.fewest_threads = min(kept_to) if kept_to and obeys else None

    def predict(self, size: int | None) -> float | None:
        """Returns the upper quartile of the latest runs, or with a size the most of the two nearest."""
        if not self._wanted:
            return None
        if size is None:
            latest = sorted(cpus for _, cpus in self._wanted[-_CPU_RUNS:])
            cpus = latest[len(latest) * 3 // 4]
        else:
            cpus = max(cpus for _, cpus in sorted(self._wanted, key=lambda each: abs(each[0] - size))[:2])
        whole = round(cpus)
        if abs(cpus - whole) < 0.15 * whole:  # Or two steps that measure 1.02 would not share two cores.
            return float(whole)
        return max(_LEAST_CPUS, math.ceil(cpus * 20) / 20)


def cpus_wanted(run: Run) -> float | None:
    """Returns what the run would have used on an idle machine."""
    if (cpus := run.used.cpus) is None:
        return None
    if run.duration_s is not None and run.duration_s < TOO_SHORT_TO_WAIT_S:
        return 1.0
    if run.crowded:
        return max(cpus, min(cpus * _CROWDING, max(1.0, run.granted.millicpus / 1000)))
    return cpus


def _open_misses(runs: Sized) -> list[tuple[int, int, int]]:
    """Returns each miss's size, lower bound and successes since, until a like peak or a few successes."""
    misses: list[tuple[int, int, int]] = []
    for size, run in runs:
        if run.out_of_memory:
            misses.append((size, max(run.granted.memory_bytes, run.used.memory_bytes or 0), 0))
        elif misses and (peak_bytes := run.used.memory_bytes) is not None:
            worn = [
                (at, lower, n + (size >= 0.9 * at))
                for at, lower, n in misses
                if at > size or lower > peak_bytes
            ]
            misses = [miss for miss in worn if miss[2] < _SUCCESSES_TO_FORGET]
    return misses
