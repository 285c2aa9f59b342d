"""Finds which of a command's values a measure follows.

Runs are sorted by a candidate, and the jumps in the measure between neighbours are averaged. A candidate that
explains the measure makes those jumps small. One size (the input, a number, or a product of two) and up to
two keys to group by are taken greedily, each only if it cuts the jumps by more than chance would.
"""

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from operator import mul, ne, sub
from typing import NamedTuple

from jobfit.model.runs import Features, as_number
from jobfit.policy.learning.trend import fit_line

INPUT = ""
"""Among an explanation's keys, this stands for the size of the input."""

_LEVEL = math.log(1.15)  # A measure that varies less than this needs no explanation.
_MOST_GROUP_KEYS, _MOST_FACTORS = 2, 3
_CLEAR_CUT, _CHANCE = 0.92, 0.6
_LARGEST_SIZE = 1 << 40


class Explanation(NamedTuple):
    size_keys: tuple[str, ...] = (INPUT,)
    group_keys: tuple[str, ...] = ()
    power: int = 1
    scale: float = 1.0
    """It makes a size from values look like a number of bytes, which is what the shapes are made for."""
    roughness: float = 0.0
    """The usual jump, as a logarithm, that is left between neighbours of one group."""

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key in (*self.size_keys, *self.group_keys) if key != INPUT)

    def size(self, features: Features) -> int | None:
        if self.size_keys == (INPUT,):
            return features.input_bytes
        size = math.prod(_number(features, key) for key in self.size_keys)
        return round(min(self.scale * size**self.power, 2.0**60)) if size > 0 else None

    def group(self, features: Features) -> tuple[str | None, ...]:
        return tuple(map(features.values.get, self.group_keys))

    def describe(self) -> str:
        """Returns words like "follows `batch`, by `model`", or none if only the input size counts."""
        size = " x ".join(f"`{key}`" if key != INPUT else "input size" for key in self.size_keys)
        parts = [f"follows {size}"] * (self.size_keys != (INPUT,))
        parts += ["by " + " and ".join(f"`{key}`" for key in self.group_keys)] * bool(self.group_keys)
        return ", ".join(parts)


def explain(runs: Sequence[Features], measured: Sequence[float]) -> Explanation:
    """Returns the values that best explain the measurements, which must be above 0."""
    if len(runs) < 2:
        return Explanation()
    pairs = list(zip(runs, map(math.log, measured), strict=True))
    random.Random(0).shuffle(pairs)  # Or the order in which they ran would pass for an explanation.
    return _Search(*zip(*pairs, strict=True)).run()


class _Search:
    def __init__(self, runs: Sequence[Features], logs: Sequence[float]) -> None:
        self._runs, self._logs, self._count = runs, logs, len(logs)
        ranks = range(1 - self._count, self._count, 2)
        self._usual_jump = sum(map(mul, ranks, sorted(logs))) / math.comb(self._count, 2)
        self._sizes: dict[tuple[str, ...], list[float]] = {
            (INPUT,): [float(run.input_bytes or 0) for run in runs]
        }
        self._orders: dict[tuple[str, ...], list[int] | None] = {}
        self._words: dict[str, list[int]] = {}

    def run(self) -> Explanation:
        size, groups = (INPUT,), ()
        best: tuple[tuple[str, ...], tuple[str, ...]] = (size, groups)
        if max(self._logs) - min(self._logs) > _LEVEL:
            self._read_values()
        score, roughness = self._judge(*best)
        while options := self._options(*best):
            judged = {option: self._judge(*option) for option in options}
            # A number that does as well as a grouping also speaks for the values that were not seen.
            option = min(judged, key=lambda each: judged[each][0] * 1.1 ** len(each[0] + each[1]))
            chance = _CHANCE * math.sqrt(math.log(len(options) + 1) / self._count)
            if judged[option][0] >= score * max(0.52, _CLEAR_CUT - chance):
                break
            best, (score, roughness) = option, judged[option]
        return self._shaped(Explanation(*best, roughness=roughness))

    def _read_values(self) -> None:
        for key in dict.fromkeys(key for run in self._runs for key in run.values):
            texts = [run.values.get(key, "") for run in self._runs]
            counts = Counter(texts)
            if len(counts) < 2:
                continue
            numbers = {text: as_number(text) for text in counts}
            if sum(counts[text] for text in counts if numbers[text]) > self._count / 2:
                self._sizes[key,] = [abs(numbers[text] or 0) for text in texts]
            if len(counts) < self._count:
                places = {text: place for place, text in enumerate(counts)}
                self._words[key] = [places[text] for text in texts]
        varying = [keys for keys in self._sizes if self._order(keys)]
        best = sorted(varying, key=lambda keys: self._judge(keys, ())[0])[:_MOST_FACTORS]
        for one, other in combinations(best, 2):
            self._sizes[one + other] = list(map(mul, self._sizes[one], self._sizes[other]))

    def _options(
        self, size: tuple[str, ...], groups: tuple[str, ...]
    ) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        resized = [(keys, groups) for keys in self._sizes if keys != size and not {*keys} & {*groups}]
        unused = [key for key in self._words if key not in size + groups and len(groups) < _MOST_GROUP_KEYS]
        return resized + [(size, (*groups, key)) for key in unused]

    def _order(self, size: tuple[str, ...]) -> list[int] | None:
        """Returns the runs' indexes in order of a size, or None if all have the same."""
        if size not in self._orders:
            sizes = self._sizes[size]
            varies = min(sizes) < max(sizes)
            self._orders[size] = sorted(range(self._count), key=sizes.__getitem__) if varies else None
        return self._orders[size]

    def _judge(self, size: tuple[str, ...], groups: tuple[str, ...]) -> tuple[float, float]:
        """Returns the mean jump, in which one between two groups counts as usual, and that within groups."""
        if not (self._order(size) or groups):
            return self._usual_jump, self._usual_jump
        order = self._order(size) or list(range(self._count))
        if groups:
            group = self._words[groups[0]]
            for key in groups[1:]:
                group = [a * self._count + b for a, b in zip(group, self._words[key], strict=True)]
            order = sorted(order, key=group.__getitem__)
        logs = list(map(self._logs.__getitem__, order))
        jumps = list(map(abs, map(sub, logs, logs[1:])))
        within, borders = sum(jumps), 0
        if groups:
            labels = list(map(group.__getitem__, order))
            is_border = list(map(ne, labels, labels[1:]))
            within, borders = within - sum(map(mul, jumps, is_border)), sum(is_border)
        roughness = within / (len(jumps) - borders) if borders < len(jumps) else self._usual_jump
        if size != (INPUT,):  # The jumps from one number to the next are explained, so the middle one tells.
            roughness = min(roughness, sorted(jumps)[len(jumps) // 2])
        return (within + borders * self._usual_jump) / len(jumps), roughness

    def _shaped(self, found: Explanation) -> Explanation:
        """Takes the size itself, its square or its inverse: whichever is nearest to a line."""
        if found.size_keys == (INPUT,):
            return found
        groups: dict[object, list[tuple[float, float]]] = {}
        for run, size, log in zip(self._runs, self._sizes[found.size_keys], self._logs, strict=True):
            if size:
                groups.setdefault(found.group(run), []).append((size, math.exp(log)))
        power = min((1, 2, -1), key=lambda p: sum(_misfit(g, p) for g in groups.values()) * (1 + (p != 1)))
        largest = max((size**power for points in groups.values() for size, _ in points), default=1.0)
        return found._replace(power=power, scale=_LARGEST_SIZE / largest)


def _number(features: Features, key: str) -> float:
    return features.input_bytes or 0 if key == INPUT else abs(as_number(features.values.get(key, "")) or 0)


def _misfit(points: Sequence[tuple[float, float]], power: int) -> float:
    sizes, values = [size**power for size, _ in points], [value for _, value in points]
    line, mean = fit_line(sizes, values), sum(values) / len(values)
    return sum(
        (value - (line.at(size) if line else mean)) ** 2 for size, value in zip(sizes, values, strict=True)
    )
