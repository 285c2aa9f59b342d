"""How a measured quantity follows input size, and where in a kind's history it last changed."""

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

_LEAST_EXPLAINED = 0.5  # of the variance: below that, a slope is as likely to be noise
_RUNS_TO_BELIEVE = 3
_RUNS_TO_COMPARE = 30
_LEAST_CHANGE = 1.15


class Line(NamedTuple):
    """A straight line that never falls, and never goes below the least value seen."""

    intercept: float
    slope: float
    least: float

    def at(self, size: float) -> float:
        return max(self.least, self.intercept + self.slope * size)


def fit_line(sizes: Sequence[float], values: Sequence[float]) -> Line | None:
    """Returns the least-squares line, if the values rise with the size."""
    if min(sizes) == max(sizes):
        return None
    mean_size, mean_value = sum(sizes) / len(sizes), sum(values) / len(values)
    offsets = [size - mean_size for size in sizes]
    spread, rise = sum(map(mul, offsets, offsets)), sum(map(mul, offsets, values))
    if spread <= 0 or rise <= 0:
        return None
    return Line(mean_value - rise / spread * mean_size, rise / spread, min(values))


class Trend(NamedTuple):
    """The typical value for an input size, and how far runs have exceeded it."""

    line: Line
    usual_size: float
    largest_size: float
    headroom: float
    """The factor by which the runs with large values exceeded it."""
    slack: float
    """The amount by which the rest did. As a factor, their excess would inflate every large value."""

    def typical(self, size: int | None) -> float:
        return self.line.at(self.usual_size if size is None else size)

    def upper(self, size: int | None) -> float:
        typical = self.typical(size)
        return max(typical * self.headroom, typical + self.slack)

    def safe(self, size: int | None) -> float:
        """Returns an upper bound that also allows for growth in proportion beyond the sizes seen."""
        if size and size > self.largest_size > 0:
            in_proportion = self.line.at(self.largest_size) * size / self.largest_size
            return max(self.upper(size), in_proportion * self.headroom)
        return self.upper(size)


def fit_trend(sizes: Sequence[float], values: Sequence[float]) -> Trend:
    """Returns a line where size explains the values, else their median."""
    line = _typical_line(sizes, values)
    usual_size = sum(sizes) / len(sizes)
    usual, headroom, slack = line.at(usual_size), 1.0, 0.0
    for typical, value in zip(map(line.at, sizes), values, strict=True):
        if typical >= usual > 0:
            headroom = max(headroom, value / typical)
        else:
            slack = max(slack, value - typical)
    return Trend(line, usual_size, max(sizes), headroom, slack)


def _typical_line(sizes: Sequence[float], values: Sequence[float]) -> Line:
    if line := fit_line(sizes, values):
        mean = sum(values) / len(values)
        unexplained = sum((value - line.at(size)) ** 2 for size, value in zip(sizes, values, strict=True))
        if unexplained <= (1 - _LEAST_EXPLAINED) * sum((value - mean) ** 2 for value in values):
            return line._replace(least=max(line.least, mean / 100))
    median = sorted(values)[len(values) // 2] or max(values)
    return Line(median, 0.0, median)


def last_change(sizes: Sequence[float], values: Sequence[float]) -> int:
    """Returns the index from which positive values, in order of time, have kept to a new level, or else 0.

    A new version of a tool shows as several runs in a row outside all that the runs before them did.
    """
    if len(values) < 2 * _RUNS_TO_BELIEVE or max(values) < _LEAST_CHANGE * min(values):
        return 0
    split = _likeliest_split(_misfits(_typical_line(sizes, values), sizes, values))
    before = slice(max(0, split - _RUNS_TO_COMPARE), split)
    line = _typical_line(sizes[before], values[before])
    old, new = _misfits(line, sizes[before], values[before]), _misfits(line, sizes[split:], values[split:])
    floor, ceiling = min(old) - math.log(_LEAST_CHANGE), max(old) + math.log(_LEAST_CHANGE)
    outside = max(sum(misfit < floor for misfit in new), sum(misfit > ceiling for misfit in new))
    if outside < 0.8 * len(new):
        return 0
    # A line misleads where the true shape bends, so the runs must also be ones that no shape explains.
    earlier = sorted(zip(sizes[before], values[before], strict=True))
    unexplained = sum(_defies(earlier, *point) for point in zip(sizes[split:], values[split:], strict=True))
    if unexplained < 0.6 * len(new):
        return 0
    return split + last_change(sizes[split:], values[split:])


def _defies(points: Sequence[tuple[float, float]], size: float, value: float) -> bool:
    """Returns whether no shape that rises, at most in proportion to size, joins a value to its neighbours."""
    place = bisect(points, (size, 0.0))
    near = [near_value for _, near_value in points[max(0, place - 1) : place + 1]]
    low = min(near) * min(1.0, (size + 1) / (points[0][0] + 1))
    high = max(near) * max(1.0, (size + 1) / (points[-1][0] + 1))
    return not low / _LEAST_CHANGE <= value <= high * _LEAST_CHANGE


def _misfits(line: Line, sizes: Sequence[float], values: Sequence[float]) -> list[float]:
    return [math.log(value / line.at(size)) for size, value in zip(sizes, values, strict=True)]


def _likeliest_split(series: Sequence[float]) -> int:
    """Returns where two means explain the series best."""
    count = len(series)
    sums = [0.0, *accumulate(series)]
    mean = sums[-1] / count
    splits = range(_RUNS_TO_BELIEVE, count - _RUNS_TO_BELIEVE + 1)
    return max(splits, key=lambda split: (sums[split] - split * mean) ** 2 / (split * (count - split)))
