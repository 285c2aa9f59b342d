"""Where text goes. A terminal gets colour, bars and lines that fit; a pipe gets whole, plain lines.

Every piece of text passes through `Screen.text`, which spells out control characters, and none is ever
read as markup.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TextIO

from jobfit.model.text import printable
from jobfit.model.units import format_duration

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


class Piece(NamedTuple):
    text: str
    style: str = ""


Line = list[Piece]


class Glyphs(NamedTuple):
    full: str
    half: str
    empty: str
    broken: str
    quote: str
    ellipsis: str
    rule: str


_UNICODE = Glyphs("━", "─", "·", "━", "│", "…", "─")
_ASCII = Glyphs("#", "=", ".", "x", "|", "~", "-")
_NARROWEST, _LINES_AT_ONCE = 40, 200


class Screen:
    def __init__(self, stream: TextIO, is_plain: bool = False) -> None:
        self.stream = stream
        self.console: Console | None = None
        self.glyphs = _ASCII
        self._encoding = stream.encoding or "ascii"
        if is_plain or not stream.isatty():
            return
        from rich.console import Console

        self.console = Console(file=stream, markup=False, emoji=False, highlight=False)
        # Python writes UTF-8 even in the C locale, which the terminal then may not read.
        if (os.environ.get("LC_ALL") or os.environ.get("LANG")) in ("C", "POSIX"):
            self._encoding = "ascii"
        if self._encoding.lower().startswith("utf"):
            has_colour = self.console.color_system and not self.console.no_color
            self.glyphs = _UNICODE if has_colour else _UNICODE._replace(broken="x")

    @property
    def width(self) -> int | None:
        return max(self.console.width, _NARROWEST) if self.console else None

    @property
    def height(self) -> int | None:
        return self.console.height if self.console else None

    @property
    def can_redraw(self) -> bool:
        return bool(self.console and self.console.is_terminal and not self.console.is_dumb_terminal)

    def text(self, text: str, style: str = "") -> Line:
        text = printable(text)
        if not text.isascii():
            text = text.encode(self._encoding, "backslashreplace").decode(self._encoding)
        return [Piece(text, style)] if text else []

    def bar(self, cells: int, whole: float, parts: Sequence[tuple[float, str, str]]) -> Line:
        """Draws a bar from parts, each an amount, a glyph and a style. A part above zero gets a cell at
        least.
        """
        if not self.console:
            return []
        parts = [*parts, (whole - sum(part[0] for part in parts), self.glyphs.empty, "dim")]
        parts = [part for part in parts if part[0] > 1e-9] or [(1, self.glyphs.empty, "dim")]
        total = sum(part[0] for part in parts)
        widths = [max(1, round(cells * part[0] / total)) for part in parts]
        widths[widths.index(max(widths))] += cells - sum(widths)
        return [Piece(glyph * width, style) for (_, glyph, style), width in zip(parts, widths, strict=True)]

    def moment(self, at: float | None) -> str:
        """Writes a time: how long ago it was on a terminal, and the date and time in a pipe."""
        if at is None:
            return ""
        if not self.console:
            return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))
        age_s = max(0.0, time.time() - at)
        return f"{format_duration(age_s // 60 * 60 or int(age_s))} ago" if age_s >= 1 else "just now"

    def cut(self, line: Line, cells: int) -> Line:
        if width_of(line) <= cells:
            return line
        from rich.cells import set_cell_size

        kept: Line = []
        for piece in line:
            room = cells - 1 - width_of(kept)
            if width_of([piece]) > room:
                return [*kept, Piece(set_cell_size(piece.text, room) + self.glyphs.ellipsis, piece.style)]
            kept.append(piece)
        return kept

    def wrap(self, line: Line, cells: int | None) -> list[Line]:
        if not self.console or cells is None or width_of(line) <= cells:
            return [line]
        folded = as_rich([line]).wrap(self.console, cells, overflow="fold")
        return [
            [Piece(each.text, str(each.style or "")) for each in text.render(self.console)] for text in folded
        ]

    def write(self, lines: Iterable[Line]) -> None:
        if not self.console:
            self.stream.writelines(plain(line) + "\n" for line in lines)
            self.stream.flush()
            return
        rest = iter(lines)
        while some := list(islice(rest, _LINES_AT_ONCE)):
            self.console.print(as_rich(some), soft_wrap=True)


def plain(line: Line) -> str:
    return "".join(piece.text for piece in line).rstrip()


def width_of(line: Line) -> int:
    return cells_of("".join(piece.text for piece in line))


def cells_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def as_rich(lines: Iterable[Line]) -> Text:
    from rich.text import Text

    text = Text(end="\n")
    for number, line in enumerate(lines):
        text.append_tokens([("\n", None), *line] if number else line)
    return text
