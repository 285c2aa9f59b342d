"""Plain tables whose cells are never wrapped or cut, so that they can be copied and searched."""

from __future__ import annotations

from collections.abc import Sequence

from jobfit.model.text import printable


def align(rows: Sequence[Sequence[str]], sides: str) -> str:
    """`sides` has `<` or `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    layouts = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, layouts)).rstrip() for row in cells)


def percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"
