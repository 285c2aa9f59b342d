"""Every attempt as a row of CSV."""

import csv
from collections.abc import Iterable
from typing import TextIO

from jobfit.model.text import printable


def write_csv(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula; after an apostrophe it does not."""
    if isinstance(value, float):
        return round(value, 3)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
