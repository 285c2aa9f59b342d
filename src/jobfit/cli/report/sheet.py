"""Rows as CSV that a spreadsheet can open safely."""

import csv
from collections.abc import Iterable
from typing import TextIO

from jobfit.model.text import printable


class Number(str):
    """A number that is written with all of its digits."""


def write_csv(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula; after an apostrophe it does not."""
    if isinstance(value, float):
        return round(value, 3)
    if not isinstance(value, str) or isinstance(value, Number):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
