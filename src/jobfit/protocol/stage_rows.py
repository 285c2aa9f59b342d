"""The rows that stages group: the sheet, times the sweeps, times the lists.

That product is never written out. Each sweep and list is an axis, and a job is a group of the sheet's rows
at one point of its stage's axes.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import product
from math import prod

from jobfit.command.placeholders import column_key
from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.plan import Plan
from jobfit.model.text import first_few
from jobfit.sources.listfile import check_job_count
from jobfit.sources.rows import Row, RowSource

Point = Mapping[str, str]
_Answer = tuple[tuple[int, ...], bool]
"""The numbers of some jobs, groups or points, and whether they cover all that was asked for."""
_MOST_SHOWN = 4


class Rows:
    def __init__(self, plan: Plan, sheet: RowSource | None, axes: Mapping[str, Sequence[str]]) -> None:
        self.plan, self.sheet = plan, sheet
        self.rows = list(sheet.read()) if sheet else [Row(0, "", {})]
        self.axes = {key: values for key, values in axes.items() if column_key(key) not in plan.columns}
        self._cells: dict[str, list[str]] = {}
        # A list that shares its key with the rows is joined to them.
        for key in axes.keys() - self.axes.keys():
            for value in sorted(set(axes[key]) ^ set(self.cells(key))):
                raise InputError(
                    f"{key}={value} is in only one of the list {key} and the rows. Add it to the other."
                )

    def varies(self, key: str) -> bool:
        return key not in self.plan.references and (key in self.axes or column_key(key) in self.plan.columns)

    def stored_key(self, key: str) -> str:
        return column_key(key) if key not in self.axes and column_key(key) in self.plan.columns else key

    def require(self, key: str, where: str) -> None:
        if not (self.varies(key) or key in self.plan.values):
            known = [*self.plan.columns, *self.axes, *self.plan.values]
            hint = did_you_mean(key, known) or f" Those are: {', '.join(known[:20]) or 'none'}."
            remedy = "" if self.sheet else " Give the rows with --samples or --files."
            raise InputError(f"{where}: {key!r} is no column, sweep, list or parameter.{hint}{remedy}")

    def cells(self, key: str) -> list[str]:
        """Returns each row's value. An empty cell takes the parameter of its name."""
        if key not in self._cells:
            default, name = self.plan.values.get(key, ""), column_key(key)
            self._cells[key] = [row.values.get(name) or default for row in self.rows]
        return self._cells[key]

    def describe(self, rows: Sequence[int]) -> str:
        if not self.sheet:
            return "the parameters"
        numbers = list(dict.fromkeys(self.rows[row].number for row in rows))
        return f"{self.sheet.file.name}, row{'s' * (len(numbers) > 1)} {first_few(numbers, _MOST_SHOWN)}"


class Grouping:
    """The jobs of one stage. They are numbered group by group, and within a group point by point."""

    def __init__(self, rows: Rows, per: Sequence[str], when: Mapping[str, Collection[str]]) -> None:
        self.rows, self.per = rows, per
        self.values_on = {
            key: [value for value in values if value in when.get(key, (value,))]
            for key, values in rows.axes.items()
        }
        self.axes = [key for key in rows.axes if key in per]
        tests = [(rows.cells(key), wanted) for key, wanted in when.items() if key not in rows.axes]
        keys = [rows.cells(key) for key in per if key not in rows.axes]
        groups: dict[tuple[str, ...], list[int]] = {}
        names = zip(*keys, strict=True) if keys else [()] * len(rows.rows)
        for row, name in enumerate(names if all(self.values_on.values()) else ()):
            if not tests or all(cells[row] in wanted for cells, wanted in tests):
                groups.setdefault(name, []).append(row)
        self.groups = list(groups.values())
        self.group_of = {row: number for number, group in enumerate(self.groups) for row in group}
        self.size = len(self.groups) * prod(len(self.values_on[key]) for key in self.axes)
        check_job_count(self.size, f"it makes {self.size:,} jobs,")
        self.points = {
            point: n for n, point in enumerate(product(*(self.values_on[key] for key in self.axes)))
        }

    def jobs(self) -> list[tuple[int, Point]]:
        points = [dict(zip(self.axes, point, strict=True)) for point in self.points]
        return [(group, point) for group in range(len(self.groups)) for point in points]

    def values(self, key: str, group: int, point: Point) -> Sequence[str]:
        """Returns the distinct values among a job's rows, in order."""
        if key in self.rows.axes:
            return (point[key],) if key in point else self.values_on[key]
        return list(dict.fromkeys(map(self.rows.cells(key).__getitem__, self.groups[group])))


class Partners:
    """Finds the jobs of an earlier stage that share a row with a job. Equal answers are one object."""

    def __init__(self, own: Grouping, other: Grouping, offset: int) -> None:
        self._own, self._other, self._offset, self._rows = own, other, offset, own.rows
        self._known: dict[object, _Answer] = {}
        self._distinct: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._found: dict[tuple[int, int], tuple[int, ...]] = {}
        self._index: dict[str, dict[str, list[int]]] = {}

    def of(self, group: int, point: Point, fixed: Point, own: Point) -> _Answer:
        """Returns the earlier stage's jobs for one job, and whether they cover all of its rows.

        Conditions on `own` values search the whole sheet.
        """
        if not all(own.values()):
            return (), True
        conditions, asked = {**fixed, **own}, tuple(own.values())
        groups, has_rows = self._once(("rows", asked or group), lambda: self._groups(group, conditions, own))
        points, has_points = self._once(
            ("axes", *point.values(), *asked), lambda: self._points(point, conditions, own)
        )
        if (pair := (id(groups), id(points))) not in self._found:  # A long tuple is slow to hash.
            width = len(self._other.points)
            self._found[pair] = tuple(self._offset + g * width + p for g in groups for p in points)
        return self._found[pair], has_rows and has_points

    def _once(self, key: object, find: Callable[[], _Answer]) -> _Answer:
        if key not in self._known:
            numbers, is_whole = find()
            self._known[key] = self._distinct.setdefault(numbers, numbers), is_whole
        return self._known[key]

    def _groups(self, group: int, conditions: Point, own: Point) -> _Answer:
        rows: Sequence[int] = range(len(self._rows.rows)) if own else self._own.groups[group]
        if key := next((key for key in own if key not in self._rows.axes), None):
            if key not in self._index:
                for row, value in enumerate(self._rows.cells(key)):
                    self._index.setdefault(key, {}).setdefault(value, []).append(row)
            rows = self._index[key].get(own[key], ())
        for key, value in conditions.items():
            if key not in self._rows.axes:
                rows = [row for row in rows if self._rows.cells(key)[row] == value]
        groups = dict.fromkeys(map(self._other.group_of.get, rows))
        return tuple(each for each in groups if each is not None), None not in groups

    def _points(self, point: Point, conditions: Point, own: Point) -> _Answer:
        shared, is_whole = {}, True
        for key in self._rows.axes:
            mine = [own[key]] if key in own else [point[key]] if key in point else self._own.values_on[key]
            mine = [value for value in mine if conditions.get(key, value) == value]
            theirs = self._other.values_on[key]
            has_all = len(theirs) == len(self._rows.axes[key]) and key not in own
            shared[key] = mine if has_all else [value for value in mine if value in theirs]
            is_whole = is_whole and len(shared[key]) == len(mine)
        points = product(*(shared[key] for key in self._other.axes)) if all(shared.values()) else ()
        return tuple(self._other.points[each] for each in points), is_whole
