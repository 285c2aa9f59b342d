"""Rows as CSV that a spreadsheet can open safely."""

import csv
from collections.abc import Iterable
from typing import IO

from jobfit.model.text import printable


class Number(str):
    """A number that is written with all of its digits."""


def write_csv(stream: IO[str], rows: Iterable[Iterable[object]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """Prepares a value for CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, float):
        return round(value, 3)
    if not isinstance(value, str) or isinstance(value, Number):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
