"""Reads a sample sheet as spreadsheets, instruments and R write it. Every cell stays text.

A row under the header is a job unless the form of the file says otherwise, and whatever is left out gets
a notice.
"""

import contextlib
import csv
import math
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from jobfit.command.placeholders import column_key
from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_JOBS
from jobfit.model.text import first_few
from jobfit.sources.listfile import ListFile, check_job_count
from jobfit.sources.rows import Row, RowSource
from jobfit.sources.sheet_layout import NAME_COLUMNS, SPREADSHEET_ERRORS, SheetRow, SheetText
from jobfit.sources.values import check_text, history_ids
from jobfit.system.text_files import WINDOWS_1252, encoding_of

_DELIMITERS = ",\t;|"
_TOTALS = ("total", "totals", "grand_total", "sum", "summe", "gesamt")
_TYPE = (
    r"<\w+>|types?|str(ing)?|text|ch(a?r|aracter)|factor|categorical|group|object|date(time)?"
    r"|int(eger|32|64)?|float(32|64)?|double|num(eric|ber)?|bool(ean)?|logical|"
)
_ROWS_LISTED = 5

# Each notice is about the rows that it is listed with.
_ABOVE = "left out, above the header."
_COMMENT = "left out as a comment. To run such a row, quote its first cell or put another column first."
_HEADER = "left out as a copy of the header. If that is data, rename the column."
_MARKDOWN = "left out as Markdown."
_SECTION = "another section starts here, so this and all below it are left out."
_SHORT = "too few cells; those that are missing are taken as empty."
_UNNAMED = "cells in columns with no name are left out."
_DOUBTFUL = "this looks like {}, but is run as a job. To leave it out, start it with #."


def read_sheet(
    path: str, directory: str, wanted: Collection[str], needs_names: bool = True, needs_all: bool = False
) -> RowSource:
    """Reads a sheet. The columns that the command names, `wanted`, tell the header from a title.

    With `needs_all`, a sheet that lacks one of them is refused.
    """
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
    return _Sheet(SheetText(file, encoding, delimiters), wanted, needs_names, needs_all).check(notices)


class _Sheet:
    def __init__(self, text: SheetText, wanted: Collection[str], needs_names: bool, needs_all: bool) -> None:
        self.needs_names = needs_names
        self.text, self.file, self.error, self.wanted = text, text.file, text.error, wanted
        _, self.delimiter, self.header, self.has_row_names, rival = text.layout(wanted)
        if rival:
            word = min(self.header.column_keys.intersection(wanted))
            raise InputError(
                f"{self.file.name}: the command names {{{word}}}, which is in row {self.header.number}, but"
                f" row {rival.number} looks like the header ({first_few(rival.cells, _ROWS_LISTED)})."
                " Name one of those columns, or delete the rows above the header."
                f" For braces that are only text, write \\{{{word}}}."
            )
        self.written_header = self.header.cells[self.has_row_names :]
        self.keys = [column_key(cell) for cell in self.header.cells]
        self.drop_lookalikes()
        self.columns = tuple(filter(None, self.keys))
        if needs_all and (missing := [key for key in wanted if key not in self.columns]):
            raise InputError(
                f"{self.file.name} has no column named {', '.join(missing)}."
                f" Its header must have {','.join(wanted)}."
            )
        if not self.columns:
            raise InputError(f"{self.file.name} has no header. Its first row must name the columns.")
        self.width = self.header._replace(cells=self.keys).extent
        self.naming = next((key for key in NAME_COLUMNS if key in self.keys), None)
        self.noted: dict[str, list[int]] = {}

    def drop_lookalikes(self) -> None:
        """Leaves out columns with one key, like `CD4+` and `CD4-`, unless the command asks for it."""
        for key, count in Counter(filter(None, self.keys)).items():
            if count == 1:
                continue
            spellings = {cell.casefold() for cell in self.header.cells if column_key(cell) == key}
            if len(spellings) < count or key in (*self.wanted, *NAME_COLUMNS, self.keys[0]):
                remedy = "Rename all but one, or add a header if this row is data."
                raise self.error(self.header.number, f"{count} columns are called {key!r}. {remedy}")
            self.keys = ["" if each == key else each for each in self.keys]

    def note(self, notice: str, row: SheetRow) -> None:
        numbers = self.noted.setdefault(notice, [])
        if len(numbers) <= _ROWS_LISTED and row.number not in numbers:
            numbers.append(row.number)

    def body(self) -> Iterator[SheetRow]:
        """Yields the rows that are jobs, and notes the others."""
        has_sections = self.width > 1  # In a lone column, `[1]` may be a value.
        for row in self.text.rows(self.delimiter):
            first = row.cells[0]
            if row.number <= self.header.number:
                if row.number < self.header.number:
                    has_sections = has_sections or row.is_section_title
                    self.note(_ABOVE, row)
            elif row.cells == self.written_header:
                self.note(_HEADER, row)
            elif first[:1].isalnum():
                yield row
            elif has_sections and row.is_section_title:
                self.note(_SECTION, row)
                return
            # A spreadsheet quotes a note that holds a comma.
            elif row.is_comment or (first.startswith("# ") and row.extent == 1 < self.width):
                self.note(_COMMENT, row)
            elif (len(row.cells) == 1 and first.startswith("```")) or self.is_markdown_rule(row):
                self.note(_MARKDOWN, row)
            else:
                yield row

    def is_markdown_rule(self, row: SheetRow) -> bool:
        is_placed = self.delimiter == "|" and row.number == self.header.number + 1
        return is_placed and all(re.fullmatch(r"(:?-+:?)?", cell) for cell in row.cells)

    def refuse_too_many(self) -> None:
        """Refuses a sheet with too many rows. It only counts, which is quicker than reading the cells."""
        reader = csv.reader(self.file.lines(self.text.encoding), delimiter=self.delimiter)
        filled = filter(str.strip, map("".join, islice(reader, self.header.number, None)))
        with contextlib.suppress(csv.Error):  # `check` will name the row
            check_job_count(sum(1 for _ in islice(filled, MAX_JOBS + 1)), f"{self.file.name} is")

    def check(self, notices: list[str]) -> RowSource:
        """Checks the shape of every row, and counts the rows, in one pass."""
        name, header = self.file.name, self.header
        if self.file.line_feeds() > MAX_JOBS:
            self.refuse_too_many()
        self.check_delimiter()
        size, last, titles = 0, header, {cell.lower() for cell in header.cells}
        after: dict[str, set[int]] = {}
        for row in self.body():
            size += 1
            if size > MAX_JOBS:
                check_job_count(size, f"{name} is")
            if len(row.cells) != self.width:
                self.check_width(row)
            if self.width > 1 and (
                size == 1 or row.number > last.number + 1 or row.cells[0].lower() in titles
            ):
                self.check_is_data(row, last)
            for key, cell in zip(self.keys, row.cells, strict=False):
                if "History:" in cell and key:
                    after.setdefault(key, set()).update(history_ids([cell]))
            last = row
        if not size:
            but = ", but for comments, which start with #" if _COMMENT in self.noted else ""
            raise InputError(f"{name} has no rows under its header in row {header.number}{but}.")
        if size > 1 and self.width > 1:
            self.check_total(last, size)
        if self.has_row_names:
            notices.append(
                f"{name}: the header is one cell short, so the first cells are taken as R's row names."
            )
        if _ABOVE in self.noted or not (self.naming or any(key in self.wanted for key in self.keys)):
            first = next(filter(None, header.cells))
            notices.append(f"{name}: row {header.number} ({first!r}) is taken as the header.")
        for notice, numbers in self.noted.items():
            listed = first_few(numbers, _ROWS_LISTED)
            notices.append(f"{name}, row{'s' * (len(numbers) > 1)} {listed}: {notice}")
        return RowSource(self.file, size, self.rows, self.columns, bool(self.naming), after, tuple(notices))

    def check_delimiter(self) -> None:
        """Refuses a sheet that seems to be split wrongly. Spaces separate cells only between quotes."""
        words = [column_key(word) for word in self.header.cells[0].split()]
        if self.width == 1 and self.keys[0] not in self.wanted and any(word in self.wanted for word in words):
            raise self.error(
                self.header.number,
                f"{self.header.cells[0]!r} is the name of one column. If spaces separate the columns, "
                f"save it with commas or tabs (in R, use write.csv). Else write {{{self.keys[0]}}}.",
            )

    def check_width(self, row: SheetRow) -> None:
        count, expected = len(row.cells), len(self.header.cells)
        if any(row.cells[expected:]) or count == 1 < self.width or (self.has_row_names and count != expected):
            row_names = count == len(self.written_header) + 1
            raise self.error(
                row.number,
                f"this has {count} cell{'s' * (count > 1)}, but the header in row {self.header.number} has "
                f"{self.width}. Separate cells with {self.delimiter!r}, quote those that hold one, and start "
                "a note with #." + " If the rows start with R's row names, name that column too." * row_names,
            )
        if count < self.width:
            self.note(_SHORT, row)
        elif any(row.cells[self.header.extent :]):
            self.note(_UNNAMED, row)

    def check_is_data(self, row: SheetRow, previous: SheetRow) -> None:
        """Looks for the signs of a row that describes the table, or that starts another."""
        follows_gap = row.number > previous.number + 1
        repeated = row.column_keys.intersection(self.columns)
        if len(repeated) == len(self.columns) > 1 or (follows_gap and self.is_named_like_header(row)):
            raise self.error(
                row.number,
                f"this looks like the header of another table, unlike that in row {self.header.number}. "
                "Give both the same header, or each table a file of its own.",
            )
        if previous is self.header and all(re.fullmatch(_TYPE, cell, re.I) for cell in row.cells):
            self.note(_DOUBTFUL.format("the types of the columns"), row)
        elif follows_gap and row.extent == 1:
            self.note(_DOUBTFUL.format("a title"), row)

    def is_named_like_header(self, row: SheetRow) -> bool:
        return not row.has_number and (self.naming or self.columns[0]) == column_key(row.cells[0])

    def check_total(self, last: SheetRow, size: int) -> None:
        """Refuses a last row that is called a total and holds a column's sum. The name alone is no proof."""
        label, *rest = filter(None, last.cells)
        if column_key(label) not in _TOTALS or any(map(str.isalpha, "".join(rest))):
            return
        sums = [0.0] * len(last.cells)
        for row in islice(self.body(), size - 1):
            for index, cell in enumerate(row.cells[: len(sums)]):
                sums[index] += _number(cell)
        pairs = zip(sums, map(_number, last.cells), strict=True)
        if size > 2 and any(total and math.isclose(total, written, rel_tol=1e-3) for total, written in pairs):
            raise self.error(last.number, "this is a row of totals. Delete it, or move it up if it is a job.")
        self.note(_DOUBTFUL.format("a row of totals"), last)

    def rows(self) -> Iterator[Row]:
        naming = self.naming or self.columns[0]
        used = [key for key in self.keys if key == naming or key in self.wanted]
        is_utf8 = sys.getfilesystemencoding() == "utf-8"
        empty = dict.fromkeys(self.keys, "")
        for number, cells, _ in self.body():
            values = empty.copy()
            values.update(zip(self.keys, cells, strict=False))
            values.pop("", None)
            # R and pandas leave the header of their row names empty.
            name = values[naming] if self.naming else cells[0] or values[naming]
            if not name and self.needs_names:
                raise self.error(number, f"the column {naming!r} is empty, so the job has no name.")
            for key in used:
                if values[key] in SPREADSHEET_ERRORS:
                    raise self.error(number, f"the column {key!r} holds the spreadsheet error {values[key]}.")
            if not is_utf8:
                check_text(cells, f"{self.file.name}, row {number}")
            yield Row(number, name, values)


def _number(cell: str) -> float:
    """Reads a cell as a number, with a decimal point or comma. Any other cell counts as 0."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return 0.0
