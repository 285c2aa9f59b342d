"""Turns an `.xlsx` workbook into the CSV that Excel would save, so that one reader judges both."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import openpyxl

from jobfit.command.placeholders import column_key
from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_WORKBOOK_CELLS, MAX_WORKBOOK_COLUMNS, MAX_WORKBOOK_ROWS
from jobfit.sources.listfile import ListFile, check_list_size

_ROWS_SAMPLED = 30
_CHUNK_BYTES = 1 << 16


def workbook_as_csv(file: ListFile, wanted: Collection[str], notices: list[str]) -> ListFile:
    try:
        with file.open() as data, zipfile.ZipFile(data) as archive:
            check_list_size(sum(member.file_size for member in archive.infolist()), f"{file.name}, unpacked,")
            for member in archive.namelist():
                if re.search(r"(worksheets/[^/]+|sharedStrings)\.xml$", member):
                    _count_cells(archive, member, file.name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that it does not keep
            return ListFile(file.name, _as_csv(_rows(file, wanted, notices)), file.folder)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails anywhere in the zip, XML and cell readers
        raise InputError(
            f"{file.name} is not an .xlsx workbook that can be read ({str(error) or type(error).__name__}). "
            "Save it as .xlsx or CSV UTF-8."
        ) from None


def _count_cells(archive: zipfile.ZipFile, member: str, name: str) -> None:
    """Counts cells without parsing them, since openpyxl is slow and holds a whole row in memory."""
    cells = in_row = 0
    with archive.open(member) as xml:
        while chunk := xml.read(_CHUNK_BYTES):
            found = len(re.findall(rb"[<:](?:c|si)[ />]", chunk))
            cells += found
            in_row = 0 if b"row>" in chunk or b"si>" in chunk else in_row + found
            _check_size(name, cells=cells, columns=in_row)


def _check_size(name: str, cells: int, columns: int = 0, rows: int = 0) -> None:
    for count, limit, what in (
        (rows, MAX_WORKBOOK_ROWS, "rows"),
        (columns, MAX_WORKBOOK_COLUMNS, "cells in a row"),
        (cells, MAX_WORKBOOK_CELLS, "cells, empty ones included,"),
    ):
        if count > limit:
            raise InputError(
                f"{name} is past the limit of {limit:,} {what} in a worksheet. Save the table as CSV."
            )


def _as_csv(rows: Iterator[list[str]]) -> Iterator[bytes]:
    for cells in rows:
        if not cells:
            yield b"\r\n"
            continue
        line = io.StringIO()
        csv.writer(line).writerow(cells)
        yield line.getvalue().encode()


def _rows(file: ListFile, wanted: Collection[str], notices: list[str]) -> Iterator[list[str]]:
    with file.open() as data, file.open() as same_data:
        book = openpyxl.load_workbook(data, read_only=True)
        sheet = _choose(book, file.name, wanted, notices)
        # Formulas and their saved results are two readings of the file. Most sheets need only the first.
        results: Iterator[tuple[int, Any]] | None = None
        width = count = 0
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if not cells and number <= MAX_WORKBOOK_ROWS:
                yield []
                continue
            # One far cell, or one far row, stands for all the empty ones before it.
            width = max(width, len(cells))
            count += width
            _check_size(file.name, count, width, number)
            if any(cell.data_type == "f" for cell in cells):
                if results is None:
                    computed = openpyxl.load_workbook(same_data, read_only=True, data_only=True)[sheet.title]
                    computed.reset_dimensions()
                    results = enumerate(computed.iter_rows(), 1)
                formulas, cells = cells, next(row for at, row in results if at == number)
                for formula, cell in zip(formulas, cells, strict=True):
                    if formula.data_type == "f" and cell.value is None and cell.data_type != "str":
                        raise InputError(
                            f"{file.name}: the formula in {formula.coordinate} has no saved result. "
                            "Open the workbook in a spreadsheet program and save it."
                        )
            texts = [_shown(cell) for cell in cells]
            yield texts + [""] * (width - len(texts)) if any(texts) else []


def _choose(book: Any, name: str, wanted: Collection[str], notices: list[str]) -> Any:
    """Picks the first visible worksheet among those that name the most wanted columns."""
    scored = []
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers record a wrong size, which would cut rows off
        rows = islice(sheet.iter_rows(values_only=True), _ROWS_SAMPLED)
        keys = {column_key(str(value)) for row in rows for value in row if value is not None}
        if keys and sheet.sheet_state == "visible":
            scored.append((len(keys.intersection(wanted)), sheet))
    if not scored:
        raise InputError(f"{name} is empty.")
    chosen = max(scored, key=lambda entry: entry[0])[1]
    if len(scored) > 1:
        notices.append(f"{name} has {len(scored)} worksheets; only {chosen.title!r} was read.")
    return chosen


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        # An id such as 007 is the number 7 with the format 000.
        if padded := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
            text = f"{value:0{len(padded[0])}.{len(padded[2] or '')}f}"
            if float(text) == value:
                return text
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    return str(value)
