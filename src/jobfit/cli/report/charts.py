"""The geometry of the report's charts. The template turns it into SVG."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from jobfit.model.units import format_duration, format_size
from jobfit.operations.inspect.report import Kind, Span

Item = TypeVar("Item")

_WIDE, _NARROW = 1000, 480
_TOP, _BOTTOM, _RIGHT = 10, 26, 24
_LABELS_WIDE, _LABELS_NARROW = 150, 54
_MOST_ROWS, _TALLEST_ROW, _TALLEST_TIMELINE, _LEAST_ROW_FOR_A_LABEL = 150, 18, 540, 11
_BINS, _MOST_POINTS = 400, 400
_TIME_STEPS_S = (0.01, 0.05, 0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600)


class Axis(NamedTuple):
    """An axis from zero to `most`, drawn from pixel `begin` to pixel `end`."""

    most: float
    begin: float
    end: float
    ticks: Sequence[tuple[float, str]] = ()

    def at(self, value: float) -> float:
        return round(self.begin + (self.end - self.begin) * value / self.most, 1)


class Frame(NamedTuple):
    width: int
    height: float
    x: Axis
    y: Axis


class Timeline(NamedTuple):
    frame: Frame
    rows: Sequence[Sequence[Span]]
    row_height: float
    has_labels: bool
    left_out: int


class Load(NamedTuple):
    frame: Frame
    granted: str
    """SVG points, as is `used`."""
    used: str
    pool: float | None


class Scatter(NamedTuple):
    frame: Frame
    points: Sequence[tuple[float, Span]]
    estimate: str
    by_input: bool


def timeline(spans: Sequence[Span], seconds: float) -> Timeline:
    """Lays out a row for each job. Of too many, it shows the longest, some failed ones and a sample."""
    by_job: dict[int, list[Span]] = {}
    for span in spans:
        by_job.setdefault(span.job_id, []).append(span)
    troubled = _sample([row for row in by_job.values() if _has_trouble(row)], _MOST_ROWS // 3)
    longest = heapq.nlargest(_MOST_ROWS // 10, by_job.values(), key=lambda row: sum(s.seconds for s in row))
    shown = {row[0].job_id: row for row in (*troubled, *longest)}
    others = _sample([row for job_id, row in by_job.items() if job_id not in shown], _MOST_ROWS - len(shown))
    rows = sorted([*shown.values(), *others], key=lambda row: (row[0].start, row[0].job_id))
    row_height = min(_TALLEST_ROW, _TALLEST_TIMELINE / len(rows))
    bottom = _TOP + row_height * len(rows)
    frame = Frame(_WIDE, bottom + _BOTTOM, _time_axis(seconds), Axis(len(rows), bottom, _TOP))
    return Timeline(frame, rows, row_height, row_height >= _LEAST_ROW_FOR_A_LABEL, len(by_job) - len(rows))


def load(spans: Sequence[Span], began: float, seconds: float, pool: float, of_memory: bool) -> Load:
    """Lays out the CPUs or memory granted and used over time, with the pool's size if that fits the scale."""
    grants = (s.granted_bytes if of_memory else s.granted_cpus for s in spans)
    uses = ((s.used_bytes if of_memory else s.used_cpus) or 0 for s in spans)
    granted, used = _binned(spans, grants, began, seconds), _binned(spans, uses, began, seconds)
    most = max(*granted, *used)
    shows_pool = 0 < pool <= 3 * most
    x, y = _time_axis(seconds), _amount_axis(max(most, pool * shows_pool), 140, _TOP, of_memory)

    def outline(levels: Sequence[float]) -> str:
        corners = [(0.0, 0.0)]
        for index, level in enumerate(levels):
            if abs(y.at(level) - y.at(corners[-1][1])) > 0.05:
                corners += [(seconds * index / _BINS, corners[-1][1]), (seconds * index / _BINS, level)]
        return _points(x, y, [*corners, (seconds, corners[-1][1]), (seconds, 0)])

    return Load(Frame(_WIDE, 140 + _BOTTOM, x, y), outline(granted), outline(used), pool * shows_pool or None)


def scatter(kind: Kind) -> Scatter | None:
    """Lays out each run's peak memory against its input size or, if that never varies, its number."""
    measured = [span for span in kind.spans if span.used_bytes is not None]
    if len(measured) < 2:
        return None
    by_input = len({span.input_bytes or 0 for span in measured}) > 1
    placed = [(float(s.input_bytes or 0) if by_input else n, s) for n, s in enumerate(measured, 1)]
    extremes = [max(placed, key=lambda point: point[1].used_bytes or 0), max(placed, key=lambda p: p[0])]
    points = list(dict.fromkeys([*_sample(placed, _MOST_POINTS), *extremes]))
    widest = extremes[1][0]
    curve: list[tuple[float, float]] = [point for point in kind.estimate if point[0] <= widest]
    if not by_input:
        curve = [(number, size) for _, size in kind.estimate[:1] for number in (1, widest)]
    tallest = max([extremes[0][1].used_bytes or 0, *(size for _, size in curve)])
    x = _amount_axis(widest, _LABELS_NARROW, _NARROW - _RIGHT, by_input, whole=True)
    y = _amount_axis(tallest, 210, _TOP, is_size=True)
    return Scatter(Frame(_NARROW, 210 + _BOTTOM, x, y), points, _points(x, y, curve), by_input)


def _has_trouble(row: Sequence[Span]) -> bool:
    return any(span.state not in ("done", "running") for span in row)


def _sample(items: Sequence[Item], most: int) -> Sequence[Item]:
    return items if len(items) <= most else [items[len(items) * n // most] for n in range(most)]


def _binned(spans: Sequence[Span], amounts: Iterable[float], began: float, seconds: float) -> list[float]:
    """The mean, in each bin of time, of the sum of the amounts of the spans that ran."""
    partial, changes = [0.0] * (_BINS + 1), [0.0] * (_BINS + 1)
    for span, amount in zip(spans, amounts, strict=True):
        for at, change in ((span.start - began, amount), (span.end - began, -amount)):
            index, fraction = divmod(min(at / seconds, 1.0) * _BINS, 1)
            partial[int(index)] -= change * fraction
            changes[int(index)] += change
    level, means = 0.0, []
    for index in range(_BINS):
        level += changes[index]
        means.append(max(0.0, level + partial[index]))
    return means


def _points(x: Axis, y: Axis, points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x.at(across)},{y.at(up)}" for across, up in points)


def _time_axis(seconds: float) -> Axis:
    step = next((step for step in _TIME_STEPS_S if seconds / step <= 10), 86400 * math.ceil(seconds / 864000))
    label = format_duration if step >= 0.1 else lambda value: f"{value:.2f}s"
    return _with_ticks(Axis(seconds, _LABELS_WIDE, _WIDE - _RIGHT), step, label)


def _amount_axis(most: float, begin: float, end: float, is_size: bool, whole: bool = False) -> Axis:
    most = max(most, 4.0 if is_size or whole else 0.01)
    unit = 1024 ** int(math.log(most, 1024)) if is_size else 1
    decade = 10 ** math.floor(math.log10(most / unit / 4))
    step = unit * decade * next(factor for factor in (1, 2, 5, 10) if most / unit / (decade * factor) <= 5)
    label = format_size if is_size else lambda value: f"{round(value, 3):,.10g}"
    return _with_ticks(Axis(most * 1.06, begin, end), step, label)


def _with_ticks(axis: Axis, step: float, label: Callable[[float], str]) -> Axis:
    values = (step * n for n in range(int(axis.most / step) + 1))
    return axis._replace(ticks=[(axis.at(value), label(value) if value else "0") for value in values])
