"""Shapes that a kind's peak memory may take over its input size.

Each is fitted to points in order of size. It also says what it would have predicted for each point had that
point been left out, which is how the shapes are judged.
"""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from jobfit.policy.learning.trend import fit_line

_NEIGHBOURS = 2  # on each side
_LINEAR = "in line with input size"
_CLEAR_RISE = 1.25
_FARTHEST = 16.0  # times the largest size seen: growth is not followed further


class Curve(NamedTuple):
    name: str
    at: Callable[[float], float]
    left_out: Sequence[float]


def level(values: Sequence[float]) -> Curve:
    median = sorted(values)[len(values) // 2]
    return Curve("whatever the input size", lambda _: median, [median] * len(values))


def by_size(sizes: Sequence[float], values: Sequence[float]) -> list[Curve]:
    """Returns the shapes that these points can support."""
    if sizes[0] == sizes[-1]:
        return []
    if len(sizes) == 2:  # nothing can be left out, so a clear rise is taken on trust
        line = fit_line(sizes, values)
        return [Curve(_LINEAR, line.at, values)] if line and values[1] > _CLEAR_RISE * values[0] else []
    curves = [
        _line(_LINEAR, sizes, values, float),
        _line("rising slowly with input size", sizes, values, math.log1p),
        _ceiling(sizes, values),
        _neighbours(sizes, values) if len(sizes) > 2 * _NEIGHBOURS else None,
    ]
    return [curve for curve in curves if curve]


def _line(
    name: str, sizes: Sequence[float], values: Sequence[float], scale: Callable[[float], float]
) -> Curve | None:
    scaled = list(map(scale, sizes))
    line = fit_line(scaled, values)
    if line is None:
        return None
    intercept, slope, least = line
    mean = sum(scaled) / len(scaled)
    spread = sum((x - mean) ** 2 for x in scaled)
    others = 1 - 1 / len(scaled)
    # Leaving a point out enlarges its residual by 1 / (1 - leverage), so the line needs no refitting.
    left_out = [
        max(least, y - (y - intercept - slope * x) / max(0.05, others - (x - mean) ** 2 / spread))
        for x, y in zip(scaled, values, strict=True)
    ]
    return Curve(name, lambda size: line.at(scale(size)), left_out)


def _neighbours(sizes: Sequence[float], values: Sequence[float]) -> Curve:
    """Returns the largest of the nearest points, for steps and bumps that no smooth shape follows."""

    def at(size: float) -> float:
        place = bisect(sizes, size)
        return max(values[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS])

    padded = [*[0.0] * _NEIGHBOURS, *values, *[0.0] * _NEIGHBOURS]
    shifted = [padded[shift : shift + len(values)] for shift in range(2 * _NEIGHBOURS + 1)]
    del shifted[_NEIGHBOURS]
    return Curve("as for the nearest input sizes", at, list(map(max, *shifted)))


def _ceiling(sizes: Sequence[float], values: Sequence[float]) -> Curve:
    """Returns a string pulled tight over the points, for tools whose buffers fill and then stop growing."""
    points = list(zip(sizes, values, strict=True))
    corners = _corners(points, range(len(points)))
    whole = _Ceiling([points[i] for i in corners], sizes[-1])
    left_out = [whole.at(size) for size in sizes]
    # Only a corner matters when left out, and only between the corners on either side of it.
    bounds = [0, *corners, len(points) - 1]
    for place, corner in enumerate(corners):
        between = range(bounds[place], bounds[place + 2] + 1)
        rest = [*corners[:place], *(i for i in between if i != corner), *corners[place + 1 :]]
        largest_size = sizes[-2] if corner == len(points) - 1 else sizes[-1]
        without = _Ceiling([points[i] for i in _corners(points, rest)], largest_size)
        left_out[corner] = without.at(sizes[corner])
    return Curve("levelling off with input size", whole.at, left_out)


def _corners(points: Sequence[tuple[float, float]], among: Sequence[int]) -> list[int]:
    """Returns the rising part of the upper convex hull."""
    corners: list[int] = []
    highest = -math.inf
    for index in among:
        x, y = points[index]
        if y <= highest:
            continue
        highest = y
        if corners and points[corners[-1]][0] == x:
            corners.pop()
        while len(corners) > 1:
            (x0, y0), (x1, y1) = points[corners[-2]], points[corners[-1]]
            if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                break
            corners.pop()
        corners.append(index)
    return corners


class _Ceiling(NamedTuple):
    corners: list[tuple[float, float]]
    largest_size: float

    def at(self, size: float) -> float:
        if size > self.largest_size > 0:
            return self.corners[-1][1] * math.pow(min(size / self.largest_size, _FARTHEST), self._growth())
        if size <= self.corners[0][0]:
            return self.corners[0][1]
        for (x0, y0), (x1, y1) in pairwise(self.corners):
            if size <= x1:
                return y0 + (y1 - y0) * (size - x0) / (x1 - x0)
        return self.corners[-1][1]

    def _growth(self) -> float:
        """Returns the power of the size by which it was still rising over the largest inputs: from 0 to 1."""
        start = max(self.corners[0][0], self.largest_size / 3)
        if start >= self.largest_size:
            return 0.0
        return min(1.0, math.log(self.corners[-1][1] / self.at(start)) / math.log(self.largest_size / start))
