"""Reads a sample sheet as spreadsheets save it. Every cell stays text."""

import contextlib
import csv
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from jobfit.command.placeholders import column_key
from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_JOBS
from jobfit.sources.listfile import ListFile, check_job_count
from jobfit.sources.rows import Row, RowSource
from jobfit.sources.values import check_text, history_ids
from jobfit.system.text_files import WINDOWS_1252, encoding_of

_NAME_COLUMNS = ("sample", "name", "id")
_DELIMITERS = ",\t;|"
_TOTALS = ("total", "totals", "grand_total", "sum", "summe", "gesamt")
_ERRORS = frozenset({"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"})
_ROWS_SAMPLED = 60
_MAX_TITLE_ROWS = 30

_NumberedRow = tuple[int, list[str]]
"""A row's number as a spreadsheet shows it, and its cells."""


class _Layout(NamedTuple):
    fit: tuple[int, ...]
    """How well this reading explains the sheet. Larger is better."""
    delimiter: str
    header_number: int
    header: list[str]
    titles: int


def read_sheet(path: str, directory: str, wanted: Collection[str]) -> RowSource:
    """`wanted` are the columns that the command needs, which tell the header from a title above it."""
    file = ListFile.read(path, directory)
    notices: list[str] = []
    delimiters = _DELIMITERS
    if file.head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        from jobfit.sources.workbook import workbook_as_csv

        file, delimiters = workbook_as_csv(file, wanted, notices), ","
    with file.open() as data:
        encoding = encoding_of(data)
    if encoding == WINDOWS_1252:
        notices.append(f"{file.name} is not UTF-8, so it was read as Windows-1252.")
    return _Sheet(file, encoding, delimiters, wanted).check(notices)


class _Sheet:
    def __init__(self, file: ListFile, encoding: str, delimiters: str, wanted: Collection[str]) -> None:
        self.file, self.encoding, self.wanted = file, encoding, wanted
        first = next(file.lines(encoding), "").strip("\r\n").replace('"', "").replace("\\t", "\t")
        self.skipped_lines = int(first[:4].lower() == "sep=" and len(first) > 4)
        layouts = [self.layout(each, wanted) for each in (first[4] if self.skipped_lines else delimiters)]
        best = max(layouts, key=lambda layout: layout.fit)
        self.delimiter, self.header_number, self.titles = best.delimiter, best.header_number, best.titles
        self.header = best.header
        self.keys = [column_key(cell) for cell in best.header]
        self.drop_lookalikes()
        if not any(self.keys):
            raise InputError(f"{file.name} has no header. Its first row must name the columns.")
        self.naming = next((key for key in _NAME_COLUMNS if key in self.keys), None)

    def error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.file.name}, row {number}: {problem}")

    def drop_lookalikes(self) -> None:
        """`CD4+` and `CD4-` have one key, which is no harm while nothing asks for it."""
        for key, count in Counter(filter(None, self.keys)).items():
            if count == 1:
                continue
            spellings = {cell.casefold() for cell in self.header if column_key(cell) == key}
            if len(spellings) < count or key in (*self.wanted, *_NAME_COLUMNS, self.keys[0]):
                raise self.error(
                    self.header_number, f"{count} columns are called {key!r}. Rename all but one."
                )
            self.keys = ["" if each == key else each for each in self.keys]

    def numbered_rows(self, delimiter: str, strict: bool = True) -> Iterator[_NumberedRow]:
        number = self.skipped_lines
        lines = islice(self.file.lines(self.encoding), number, None)
        try:
            for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
                number += 1
                cells = [cell.strip() for cell in cells]
                if any(cells) and not (len(cells) == 1 and cells[0].startswith("```")):
                    yield number, cells
        except csv.Error as error:
            if strict:
                problem = "a cell is too long, or its" if "limit" in str(error) else "a cell's"
                raise self.error(
                    number + 1, f'{problem} quotes do not pair up. Inside a quoted cell, write " as "".'
                ) from None

    def layout(self, delimiter: str, wanted: Collection[str]) -> _Layout:
        sample = list(islice(self.numbered_rows(delimiter, strict=False), _ROWS_SAMPLED))
        if not sample:
            return _Layout((), delimiter, 0, [], 0)
        index = _header_index([cells for _, cells in sample], wanted)
        number, header = sample[index]
        keys = set(map(column_key, header))
        width = _extent(header)
        regular = all(_extent(cells) <= width <= len(cells) for _, cells in sample[index + 1 :])
        known = len(keys.intersection((*wanted, *_NAME_COLUMNS)))
        return _Layout(
            (known, width > 1, width > 1 and regular, -index, width), delimiter, number, header, index
        )

    def body(self) -> Iterator[_NumberedRow]:
        for number, cells in self.numbered_rows(self.delimiter):
            is_comment = cells[0].startswith("# ") and not any(cells[1:])
            if number > self.header_number and cells != self.header and not is_comment:
                yield number, cells

    def refuse_too_many(self) -> None:
        """Only counts, which is several times quicker than looking at the cells."""
        reader = csv.reader(self.file.lines(self.encoding), delimiter=self.delimiter)
        filled = filter(str.strip, map("".join, islice(reader, self.header_number, None)))
        with contextlib.suppress(csv.Error):  # `check` will name the row
            check_job_count(sum(1 for _ in islice(filled, MAX_JOBS + 1)), f"{self.file.name} is")

    def check(self, notices: list[str]) -> RowSource:
        """Checks the shape of every row, and counts the rows, in one pass."""
        if self.file.line_feeds() > MAX_JOBS:
            self.refuse_too_many()
        width = _extent(self.keys)
        size = short = 0
        after: dict[str, set[int]] = {}
        for number, cells in self.body():
            size += 1
            if size > MAX_JOBS:
                check_job_count(size, f"{self.file.name} is")
            if any(cells[len(self.header) :]) or (len(cells) == 1 and width > 1):
                raise self.error(
                    number,
                    f"this has {len(cells)} cell{'s' * (len(cells) > 1)}, but the header in row "
                    f"{self.header_number} has {width}. Separate cells with {self.delimiter!r}, quote those "
                    "that hold one, and start a note with '# '.",
                )
            short = short or number * (len(cells) < width)
            for key, cell in zip(self.keys, cells, strict=False):
                if key and "History:" in cell:
                    after.setdefault(key, set()).update(history_ids([cell]))
        if not size:
            raise InputError(f"{self.file.name} has no rows under its header in row {self.header_number}.")
        if size > 1 and width > 1 and _is_total(cells):
            raise self.error(
                number, "this looks like a row of totals. Delete it, or move it up if it is a job."
            )
        if self.titles:
            notices.append(
                f"{self.file.name}: row {self.header_number} is the header; those above are left out."
            )
        if not self.naming and not any(key in self.wanted for key in self.keys):
            first = next(filter(None, self.header))
            notices.append(f"{self.file.name}: row {self.header_number} ({first!r}) is taken as the header.")
        if short:
            notices.append(
                f"{self.file.name}: row {short} is short; cells that rows lack are taken as empty."
            )
        columns = tuple(filter(None, self.keys))
        named = bool(self.naming)
        return RowSource(self.file, size, self.rows, columns, named, after, tuple(notices))

    def rows(self) -> Iterator[Row]:
        naming = self.naming or next(filter(None, self.keys))
        used = [key for key in self.keys if key == naming or key in self.wanted]
        is_utf8 = sys.getfilesystemencoding() == "utf-8"
        empty = dict.fromkeys(self.keys, "")
        for number, cells in self.body():
            values = empty.copy()
            values.update(zip(self.keys, cells, strict=False))
            values.pop("", None)
            # R and pandas leave the header of their row names empty.
            name = values[naming] if self.naming else cells[0] or values[naming]
            if not name:
                raise self.error(number, f"the column {naming!r} is empty, so the job has no name.")
            for key in used:
                if values[key] in _ERRORS:
                    raise self.error(number, f"the column {key!r} holds the spreadsheet error {values[key]}.")
            if not is_utf8:
                check_text(cells, f"{self.file.name}, row {number}")
            yield Row(number, name, values)


def _is_total(cells: list[str]) -> bool:
    label, *rest = filter(None, cells)
    return column_key(label) in _TOTALS and not any(map(str.isalpha, "".join(rest)))


def _extent(cells: list[str]) -> int:
    return next((number for number in range(len(cells), 0, -1) if cells[number - 1]), 0)


def _header_index(rows: list[list[str]], wanted: Collection[str]) -> int:
    """Of the first rows: the one that names the most wanted columns, or else the first that is no title."""
    candidates = [{column_key(cell) for cell in cells} - {""} for cells in rows[:_MAX_TITLE_ROWS]]
    extents = [_extent(cells) for cells in rows]
    usual = max(Counter(extents).items(), key=lambda entry: entry[::-1])[0]
    named = [len(keys.intersection(wanted)) for keys in candidates]
    if most := max(named):
        best = [index for index, count in enumerate(named) if count == most]
        return next((index for index in best if extents[index] >= usual), best[0])
    for index, keys in enumerate(candidates):
        names_jobs = not keys.isdisjoint(_NAME_COLUMNS)
        mostly_empty = extents[index] > 1 and min(map(len, rows[index:])) >= extents[index]
        if usual == 1 and (names_jobs or (mostly_empty and index + 1 < len(rows))):
            return index
        if usual > 1 and (extents[index] >= usual or (names_jobs and extents[index] == usual - 1 > 1)):
            return index
    return 0
