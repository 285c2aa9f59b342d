"""A quantity as a function of input size, fitted to a kind's runs."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

_LEAST_EXPLAINED = 0.5  # of the variance: below that, a slope is as likely to be noise


class Line(NamedTuple):
    """Never falling, and never below the least value seen."""

    intercept: float
    slope: float
    least: float

    def at(self, size: float) -> float:
        return max(self.least, self.intercept + self.slope * size)


def fit_line(sizes: Sequence[float], values: Sequence[float]) -> Line | None:
    """The least-squares line, if the values rise with the size."""
    count = len(sizes)
    mean_size, mean_value = sum(sizes) / count, sum(values) / count
    offsets = [size - mean_size for size in sizes]
    spread = sum(map(mul, offsets, offsets))
    rise = sum(map(mul, offsets, values))
    if spread <= 0 or rise <= 0 or min(sizes) == max(sizes):
        return None
    return Line(mean_value - rise / spread * mean_size, rise / spread, min(values))


class Trend(NamedTuple):
    """The typical value for an input size, and by what factor runs have exceeded it."""

    line: Line
    usual_size: float
    largest_size: float
    headroom: float

    def typical(self, size: int | None) -> float:
        return self.line.at(self.usual_size if size is None else size)

    def upper(self, size: int | None) -> float:
        """Beyond the sizes seen, nothing shows that it won't grow in proportion."""
        value = self.typical(size)
        if size and size > self.largest_size > 0:
            value = max(value, self.line.at(self.largest_size) * min(size / self.largest_size, 10))
        return value * self.headroom


def fit_trend(points: Sequence[tuple[int | None, float]]) -> Trend | None:
    """From (input size, value) pairs."""
    if not points:
        return None
    sizes = [size or 0 for size, _ in points]
    values = [value for _, value in points]
    median = sorted(values)[len(values) // 2]
    line = fit_line(sizes, values)
    if line:
        unexplained = sum((value - line.at(size)) ** 2 for size, value in zip(sizes, values, strict=True))
        mean = sum(values) / len(values)
        if unexplained <= (1 - _LEAST_EXPLAINED) * sum((value - mean) ** 2 for value in values):
            line = line._replace(least=max(line.least, mean / 100))
            headroom = max(value / line.at(size) for size, value in zip(sizes, values, strict=True))
            return Trend(line, sum(sizes) / len(sizes), max(sizes), max(1.0, headroom))
    level = median or max(values)
    return Trend(Line(level, 0.0, level), 0.0, max(sizes), max(values) / level if level else 1.0)
