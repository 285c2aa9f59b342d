"""What the next run of a kind will need, from its latest runs.

A model is a function of the runs that it holds, so the stored history is all the state there is. Fitting is
the costly part: it happens when an estimate is asked for, after a surprise or once enough runs have come in.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from jobfit.model.runs import HISTORY_RUNS, Features, Run
from jobfit.model.text import count_of
from jobfit.model.units import MIB
from jobfit.policy.learning import fits
from jobfit.policy.learning.coverage import Coverage, Evidence
from jobfit.policy.learning.explanation import INPUT, Explanation, explain
from jobfit.policy.learning.fits import OVER_A_MISS, TOO_SHORT_TO_WAIT_S, CpuFit, Fits, Measure, MemoryFit
from jobfit.policy.learning.peaks import LEAST_MEMORY_BYTES

_REFITS_PER_HISTORY = 8
_SEARCHES_PER_HISTORY, _SEARCHES_AFTER_SURPRISES = 2, 5
_RELATIVE_MARGIN = 2
_REPEAT_MARGIN = 1.05
_MOST_REMEMBERED = 64


_TINY_RUNS_FITTED = 20
_peak, _duration, _disk = map(attrgetter, ("used.memory_bytes", "duration_s", "used.disk_bytes"))


class Estimate(NamedTuple):
    """What a step is expected to need. Sizes include their margin, and None was never measured."""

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
    mean_memory_bytes: int | None = None
    """This is the memory averaged over a run, once enough runs agree to go by."""
    evidence: Evidence = Evidence()
    is_from_relative: bool = False
    """It comes from the runs of a relative."""
    useful_threads: int | None = None
    """This is the most that it keeps busy, once a run has been told to start more."""
    fewest_threads: int | None = None
    """A run kept to this many when told to, though others used more."""


class KindModel:
    """Learns one kind of step. Until it has a run, it goes by a similar kind, its `relative`."""

    def __init__(self, runs: Iterable[Run] = (), relative: KindModel | None = None) -> None:
        self.runs = deque(runs, maxlen=HISTORY_RUNS)
        self._relative = relative
        self._learned: _Learned | None = None
        self._estimates: dict[object, Estimate] = {}
        self._runs_until_refit = self._runs_since_search = self._tiny_runs = 0

    def add(self, run: Run) -> None:
        # Fitting again would cost such a step more than running it does, and would change nothing.
        is_tiny = (run.duration_s or 0) < TOO_SHORT_TO_WAIT_S and 0 < (
            run.used.memory_bytes or 0
        ) <= LEAST_MEMORY_BYTES
        passed_over = self._tiny_runs - _TINY_RUNS_FITTED
        self._tiny_runs = self._tiny_runs + 1 if is_tiny and not run.out_of_memory else 0
        if self._learned and passed_over >= 0:
            if self._tiny_runs not in (0, HISTORY_RUNS):
                if run.trial or not self._tiny_runs % _TINY_RUNS_FITTED:
                    self._learned.coverage.add(run)
                    self._estimates.clear()
                self.runs.append(run)
                return
            self._learned = None
        learned, count = self._learned, len(self.runs)
        self._runs_since_search += 1
        self._runs_until_refit -= 1
        if learned:
            expected = self._estimates.get(_key(run.features)) or learned.estimate(run.features)
            in_memory, in_rest = _memory_surprises(run, expected), _rest_surprises(run, expected)
            searches = _SEARCHES_AFTER_SURPRISES if in_memory else _SEARCHES_PER_HISTORY
            if run.values and (self._runs_since_search > count // searches or count < _REFITS_PER_HISTORY):
                self._learned = None
            elif self._runs_until_refit <= 0 or (in_memory and in_rest):
                learned.add(run, refit=True)
                self._runs_until_refit = _runs_between_fits(run, count + 1)
            else:
                learned.add(run, in_memory=in_memory, in_rest=in_rest)
        self.runs.append(run)
        self._estimates.clear()

    def estimate(self, features: Features) -> Estimate | None:
        """Returns what a step with these features will need, or None if there is no run to go by."""
        if not self.runs:
            return self._relative._estimate_for_relative(features) if self._relative else None
        if (key := _key(features)) not in self._estimates:
            if len(self._estimates) > _MOST_REMEMBERED:
                self._estimates.clear()
            self._estimates[key] = self._fitted().estimate(features)
        return self._estimates[key]

    def after_miss(self, granted_bytes: int, features: Features) -> int:
        """Returns the next grant for a run that needed more than `granted_bytes`."""
        estimate_bytes = (self.estimate(features) or Estimate()).memory_bytes or 0
        fit, size = self._fitted().memory.at(features)
        raised = fit.peaks.after_miss(granted_bytes, size) if fit.peaks else 2 * granted_bytes
        return max(math.ceil(raised), estimate_bytes, LEAST_MEMORY_BYTES)

    def are_alike(self, one: Features, other: Features) -> bool:
        """Returns whether two steps agree in the values that memory follows."""
        keys = self._fitted().memory.explanation.keys
        return all(one.values.get(key) == other.values.get(key) for key in keys)

    def findings(self) -> dict[str, Explanation]:
        """Returns the measures that follow a value."""
        learned = self._fitted()
        found = {"memory": learned.memory, "cpus": learned.cpus, "duration": learned.duration}
        return {name: each.explanation for name, each in found.items() if each.explanation.keys}  # type: ignore[attr-defined]

    def _estimate_for_relative(self, features: Features) -> Estimate | None:
        """Returns an estimate with a wide margin, for a similar kind that has no runs yet."""
        if not (own := self.estimate(features)) or not own.memory_bytes:
            return None
        return own._replace(
            memory_bytes=_RELATIVE_MARGIN * own.memory_bytes,
            virtual_bytes=own.virtual_bytes and _RELATIVE_MARGIN * own.virtual_bytes,
            longest_s=None,
            mean_memory_bytes=None,
            why="twice what a similar command needed, for a trial",
            evidence=self._fitted().coverage.of(features, with_new_keys=False)._replace(is_sure=False),
            is_from_relative=True,
        )

    def _fitted(self) -> _Learned:
        if not self._learned:
            self._learned = _Learned(self.runs)
            self._runs_until_refit = _runs_between_fits(self.runs[-1], len(self.runs)) if self.runs else 1
            self._runs_since_search = 0
        return self._learned


class _Learned:
    """The explanations that one search found, and the fits within them."""

    def __init__(self, runs: Sequence[Run]) -> None:
        finished = [run for run in runs if not run.out_of_memory]
        valued = [run for run in finished if run.values] if len(finished) > 1 else []
        latest = valued[-2 * fits.RECENT_RUNS :]
        by_memory = _explain(valued, _peak, LEAST_MEMORY_BYTES)
        by_time = _explain(latest, _duration, 10 * TOO_SHORT_TO_WAIT_S)
        self.memory = Fits(by_memory, runs, MemoryFit)
        self.cpus = Fits(_explain(latest, fits.cpus_wanted, 1.0), runs, CpuFit)
        self.duration = Fits(by_time, runs, partial(fits.trend, _duration, TOO_SHORT_TO_WAIT_S))
        self._disk = Fits(_explain(latest, _disk, MIB), runs, partial(fits.trend, _disk, MIB))
        self._virtual = Fits(by_memory, runs, partial(fits.trend, lambda run: run.used.virtual_bytes, MIB))
        self._recent = Fits(Explanation(), runs, _doubt_and_given_memory)
        self._rest: list[Fits[Any]] = [self.cpus, self.duration, self._disk, self._virtual, self._recent]
        self.coverage = Coverage(by_memory, runs)
        self._peaks = {_key(run.features): run.used.memory_bytes or 0 for run in valued}

    def add(self, run: Run, refit: bool = False, in_memory: bool = False, in_rest: bool = False) -> None:
        self.coverage.add(run)
        if run.values and not run.out_of_memory:
            self._peaks[_key(run.features)] = run.used.memory_bytes or 0
        features = run.features
        self.memory.add(run, features, in_memory or bool(self.memory.at(features)[0].misses))
        for each in self._rest:
            each.add(run, features, in_rest)
        for each in (self.memory, *self._rest) if refit else ():
            each.forget()

    def estimate(self, features: Features) -> Estimate:
        memory, size = self.memory.at(features)
        typical_bytes, memory_bytes, missed_bytes, why = memory.predict(size)
        # A heavy sample among light ones is an outlier to every shape, but it will be heavy again.
        repeat_bytes = self._peaks.get(_key(features), 0) if len(self._peaks) > 1 else 0
        if repeat_bytes > (memory_bytes or 0):
            typical_bytes, memory_bytes = repeat_bytes, int(repeat_bytes * _REPEAT_MARGIN)
            why = "learned from the last run with these values"
        (cpus, cpu_size), (duration, time_size) = self.cpus.at(features), self.duration.at(features)
        (disk, disk_size), (virtual, _) = self._disk.at(features), self._virtual.at(features)
        doubt, given_bytes = self._recent.at(features)[0]
        margin = 1.05 + 0.2 * doubt
        return Estimate(
            cpus=cpus.predict(None if self.cpus.explanation.size_keys == (INPUT,) else cpu_size),
            memory_bytes=memory_bytes,
            disk_bytes=int(disk.upper(disk_size) * margin) if disk else None,
            virtual_bytes=int(virtual.upper(size) * margin) if virtual else None,
            duration_s=duration.typical(time_size) if duration else None,
            longest_s=duration.safe(time_size) * (1.25 + doubt) if duration else None,
            why=why or self._why(memory),
            typical_memory_bytes=typical_bytes,
            busiest_cpus=cpus.busiest,
            useful_threads=cpus.useful_threads,
            fewest_threads=None if self.cpus.explanation.keys else cpus.fewest_threads,
            given_millicpus=cpus.given_millicpus,
            given_memory_bytes=max(given_bytes, int(OVER_A_MISS * missed_bytes)),
            mean_memory_bytes=int(typical_bytes * memory.mean_share)
            if typical_bytes and memory.mean_share
            else None,
            evidence=self.coverage.of(features),
        )

    def _why(self, fit: MemoryFit) -> str:
        if not fit.peaks:
            return ""
        explanation = self.memory.explanation
        shape = fit.peaks.shape if explanation.size_keys == (INPUT,) else None
        parts = (
            f"learned from {count_of(fit.peaks.runs, 'run')}",
            shape,
            explanation.keys and explanation.describe(),
        )
        return ", ".join(filter(None, (*parts, fit.has_changed and "since its use changed")))  # type: ignore[arg-type]


def _runs_between_fits(latest: Run, count: int) -> int:
    """Returns after how many runs to fit again. That is later for steps as short as a fit."""
    return 1 + count // (1 if (latest.duration_s or math.inf) < TOO_SHORT_TO_WAIT_S else _REFITS_PER_HISTORY)


def _key(features: Features) -> object:
    return features.input_bytes, *features.values.items()


def _explain(runs: Sequence[Run], measure: Measure, noise: float) -> Explanation:
    measured = [(run.features, max(value, noise)) for run in runs if (value := measure(run)) is not None]
    return explain([features for features, _ in measured], [value for _, value in measured])


def _doubt_and_given_memory(runs: fits.Sized) -> tuple[float, int]:
    latest = [run for _, run in fits.recent(runs)]
    return 1 / max(1, len(latest)), max(
        (r.granted.memory_bytes for r in latest if r.self_sized_memory), default=0
    )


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
    if (run.threads or 1) > (expected.useful_threads or math.ceil(expected.cpus or 1)):
        return True  # It had threads to spare, and the next run goes by what it made of them.
    duration_s, cpus = run.duration_s, fits.cpus_wanted(run)
    if duration_s is not None and not 0.5 <= (duration_s + 0.5) / ((expected.duration_s or 0) + 0.5) <= 2:
        return True
    return cpus is not None and not 0.5 <= (cpus + 0.1) / ((expected.cpus or 0) + 0.1) <= 1.5
