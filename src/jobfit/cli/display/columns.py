"""Plain tables whose cells are never wrapped or cut, so that they can be copied and searched."""

import sys
import textwrap
from collections.abc import Sequence

from jobfit.cli.display.screen import Screen, plain
from jobfit.cli.display.table import Column, table
from jobfit.model.text import printable

WIDTH = 80


def folded(text: str) -> str:
    """Breaks a line between its words."""
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False
    )


def align(rows: Sequence[Sequence[str]], sides: str) -> str:
    """`sides` has `<` or `>` for each column."""
    columns = [Column("", right=side == ">") for side in sides]
    return "\n".join(map(plain, table(Screen(sys.stdout, is_plain=True), columns, rows, len(rows))))


def percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"
