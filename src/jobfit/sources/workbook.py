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
from jobfit.sources.listfile import ListFile, check_list_size

_ROWS_SAMPLED = 30


def workbook_as_csv(file: ListFile, wanted: Collection[str], notices: list[str]) -> ListFile:
    try:
        with file.open() as data, zipfile.ZipFile(data) as archive:
            check_list_size(sum(member.file_size for member in archive.infolist()), f"{file.name}, unpacked,")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions that it does not keep
            return ListFile(file.name, _as_csv(_rows(file, wanted, notices)), file.folder)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook fails anywhere in the zip, XML and cell readers
        raise InputError(
            f"{file.name} is not an .xlsx workbook that can be read ({error}). Save it as .xlsx or CSV UTF-8."
        ) from None


def _as_csv(rows: Iterator[list[str]]) -> Iterator[bytes]:
    for cells in rows:
        line = io.StringIO()
        csv.writer(line).writerow(cells)
        yield line.getvalue().encode()


def _rows(file: ListFile, wanted: Collection[str], notices: list[str]) -> Iterator[list[str]]:
    with file.open() as data, file.open() as same_data:
        book = openpyxl.load_workbook(data, read_only=True)
        sheet = _choose(book, file.name, wanted, notices)
        # Formulas and their saved results are two readings of the file. Most sheets need only the first.
        results: Iterator[tuple[int, Any]] | None = None
        width = 0
        for number, cells in enumerate(sheet.iter_rows(), 1):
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
            width = max(width, len(texts))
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
