"""How much memory to grant, from the peaks of earlier runs.

Several shapes are fitted to the peaks. Each gets the multiplier that would have wasted the least memory x
time on those runs, failed attempts included. The grant is a blend of the shapes, in which the least wasteful
counts for more as runs accumulate, plus a margin that shrinks as they do.
"""

import math
from collections.abc import Sequence
from operator import mul, truediv
from typing import NamedTuple

from jobfit.model.units import MIB
from jobfit.policy.learning import curves

LEAST_MEMORY_BYTES = 16 * MIB
"""No learned grant is smaller. Below this, a step's keeper and the noise of measuring outweigh the step."""

_MISS_PENALTY = 0.6  # of an average run, on top of its waste: a miss also loses time and may need a person
_MOST_MISSES = 0.2
_BLEND = 0.15  # with one run, a shape that wastes this much more than the best has 1/e of its weight
_LEAST_WEIGHT = 0.02
_RUNS_TO_TRUST = 5
_TELLING_RANGE = 1.3  # of input sizes: within less, a slope is mostly noise
_LEAST_RAISE = 1.25
_LEAST_POWER = 0.5  # of the input size, by which a loose fit may grow beyond the sizes seen
_DOUBT_PER_SCATTER = 3.0
_CLOSE_FIT = 0.08
_FAR_MARGIN = 0.15


class Peak(NamedTuple):
    input_bytes: float
    memory_bytes: float
    duration_s: float


class _Candidate(NamedTuple):
    curve: curves.Curve
    cost: float
    """The memory x time that it would have been granted."""
    typical: float
    """The multipliers for the middling peak, and for the grant."""
    generous: float
    scatter: float
    """The logarithm of how far the worst run was above the middling one."""


class PeakModel:
    def __init__(self, peaks: Sequence[Peak]) -> None:
        sizes, values, durations = zip(*sorted(peaks), strict=True)
        self.runs = len(peaks)
        self.largest_bytes: float = max(values)
        self._largest_size: float = sizes[-1]
        self._usual_size: float = sizes[len(sizes) // 2]

        shapes = [curves.level(values)]
        if self.largest_bytes > LEAST_MEMORY_BYTES:
            shapes += curves.by_size(sizes, values)
        self._knows_growth = sizes[-1] > _TELLING_RANGE * sizes[0]
        weights = [duration_s + 1 for duration_s in durations]
        candidates = sorted((_judge(shape, values, weights) for shape in shapes), key=lambda c: c.cost)
        self._best = best = candidates[0]
        votes = [math.exp((1 - c.cost / best.cost) * math.sqrt(self.runs) / _BLEND) for c in candidates]
        self._blend = [(vote, c) for vote, c in zip(votes, candidates, strict=True) if vote > _LEAST_WEIGHT]
        self.shape = best.curve.name if len(shapes) > 1 else None

    def predict(self, input_bytes: int | None) -> tuple[float, float]:
        """Returns the typical peak, and the grant."""
        size = self._usual_size if input_bytes is None else input_bytes
        grant = self._blended(size)
        if size > self._largest_size:
            grant = self._extrapolated(size, grant)
        return min(grant, self._best.curve.at(size) * self._best.typical), grant

    def after_miss(self, granted_bytes: int, input_bytes: int | None) -> float:
        """Returns the grant after one that was too small: a little more if it was learned, else double."""
        growth = 2.0
        if granted_bytes <= 1.1 * self.predict(input_bytes)[1]:
            beyond = max(1.0, (input_bytes or 0) / (self._largest_size or math.inf))
            growth = min(
                growth, (_LEAST_RAISE + 0.75 / self.runs) * math.pow(beyond, min(0.5, 2 * self._best.scatter))
            )
        return _raised(granted_bytes, self.largest_bytes, growth)

    def _blended(self, size: float) -> float:
        total = sum(vote * candidate.curve.at(size) * candidate.generous for vote, candidate in self._blend)
        return total / sum(vote for vote, _ in self._blend)

    def _extrapolated(self, size: float, blended_bytes: float) -> float:
        """Returns the grant for an input larger than any seen, where the shapes no longer agree."""
        best = self._best
        grant = max(blended_bytes, best.curve.at(size) * best.generous)
        if self._largest_size:
            # Most tools level off somewhere, so only a close fit is followed far.
            power = max(_LEAST_POWER, 1 - _DOUBT_PER_SCATTER * max(0.0, best.scatter - _CLOSE_FIT))
            most = min(math.pow(size / self._largest_size, power), math.inf if self._knows_growth else 2)
            edge_bytes = self._blended(self._largest_size)
            grant = min(grant, edge_bytes * most)
            # An error in the slope counts for more with distance, and the largest runs cost most to repeat.
            grant *= 1 + _FAR_MARGIN * math.sqrt(min(1.0, math.log(max(1.0, grant / edge_bytes))))
        if self.runs < _RUNS_TO_TRUST or not self._knows_growth:
            grant = max(grant, for_larger_input(self.largest_bytes, self._largest_size, size) * 1.1)
        return grant


def for_larger_input(used_bytes: float, input_bytes: float, larger_input_bytes: float) -> float:
    """Returns a guess, with nothing known of growth: in proportion, but by no more than the extra input."""
    if larger_input_bytes <= input_bytes or not input_bytes:
        return used_bytes
    return min(used_bytes * larger_input_bytes / input_bytes, used_bytes + larger_input_bytes - input_bytes)


def _raised(granted_bytes: float, largest_bytes: float, growth: float) -> float:
    """Returns a larger grant: towards the largest peak seen, or beyond that by `growth`."""
    if largest_bytes <= granted_bytes:
        return growth * granted_bytes
    return min(2 * granted_bytes, max(1.05 * largest_bytes, _LEAST_RAISE * granted_bytes))


def _judge(curve: curves.Curve, values: Sequence[float], weights: Sequence[float]) -> _Candidate:
    count, largest = len(values), max(values)
    runs = sorted(
        zip(map(truediv, values, curve.left_out), curve.left_out, weights, strict=True), reverse=True
    )
    granted_per_multiplier = sum(map(mul, curve.left_out, weights))
    penalty = _MISS_PENALTY * sum(map(mul, values, weights)) / count

    # Lower the multiplier past one run at a time: each then misses, and runs again.
    best_cost, best_multiplier, cost_of_misses = math.inf, 1.0, 0.0
    for ratio, predicted, weight in runs[: int(count * _MOST_MISSES) + 1]:
        cost = ratio * granted_per_multiplier + cost_of_misses
        if cost < best_cost:
            best_cost, best_multiplier = cost, ratio
        cost_of_misses += weight * _raised(ratio * predicted, largest, _LEAST_RAISE) + penalty

    middle = runs[count // 2][0]
    scatter = min(1.0, math.log(runs[0][0] / middle))
    margin = 1.005 + 0.1 / count + 0.15 / count**2 + 0.07 * scatter / math.sqrt(count)
    return _Candidate(curve, best_cost * margin, middle, best_multiplier * margin, scatter)
