"""Plain tables whose cells are never wrapped or cut, so that they can be copied and searched."""

import sys
from collections.abc import Sequence

from jobfit.cli.views.screen import Screen, plain
from jobfit.cli.views.table import Column, table


def align(rows: Sequence[Sequence[str]], sides: str) -> str:
    """`sides` has `<` or `>` for each column."""
    columns = [Column("", right=side == ">") for side in sides]
    return "\n".join(map(plain, table(Screen(sys.stdout, is_plain=True), columns, rows, len(rows))))


def percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"
