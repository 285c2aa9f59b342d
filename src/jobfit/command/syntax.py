"""What the lexer finds in a command: its words, and the slots where placeholders stand."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from jobfit.command.placeholders import Placeholder, placeholder_at

Quoting = Literal["bare", "operand", "double", "single", "ansi", "heredoc", "quoted-heredoc", "none"]
"""`operand` is inside `${...}`, `ansi` inside `$'...'`, and `none` is text that no shell reads."""

UNKNOWN = "\0"
"""Stands in a word's text for a part that is only known when the command runs."""


class Slot(NamedTuple):
    start: int
    end: int
    placeholder: Placeholder
    quoting: Quoting
    escaped: bool
    """Whether it was written `\\{Name}`. The slot then includes the backslash."""


class Word:
    __slots__ = ("origins", "parts")

    def __init__(self, *origins: str | Slot) -> None:
        self.parts: list[str | Slot] = []
        self.origins = list(origins)
        """The slots and shell variables whose text ends up in this word."""

    def add(self, slot: Slot) -> None:
        self.parts.append(slot)
        self.origins.append(slot)

    @property
    def text(self) -> str:
        """The word with its quotes removed and its placeholders as they were written."""
        return "".join(part if isinstance(part, str) else part.placeholder.text for part in self.parts)


class SimpleCommand:
    __slots__ = ("fed", "piped_from", "reads", "words", "writes")

    def __init__(self, piped_from: SimpleCommand | None = None) -> None:
        self.words: list[Word] = []
        self.reads: list[Word] = []
        self.writes: list[Word] = []
        self.fed: list[Word] = []
        """The here-documents and here-strings on its standard input."""
        self.piped_from = piped_from


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Background(NamedTuple):
    """A command that bash does not wait for: a list with its `&`, or the inside of `<(...)` or `>(...)`."""

    kind: Literal["background", "input", "output"]
    start: int
    end: int


class Syntax:
    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.commands: list[SimpleCommand] = []
        self.arithmetic: list[Word] = []
        self.expanded_twice: list[Word] = []
        """The words that bash expands a second time, such as the target of `>&` or `${!name}`."""
        self.edits: list[Edit] = []
        """These turn quoted here-documents into unquoted ones, in which a variable can be used."""
        self.functions: set[str] = set()
        self.unclosed = False
        self.emptied: list[Word] = []
        """The targets of `>`, but not those of `>>`."""
        self.background: list[Background] = []
        self.last_pids: list[tuple[int, int]] = []
        """Where each `$!` begins and ends."""
        self.bypasses: list[tuple[int, int]] = []
        """Where each `builtin`, `command` or folder before `wait` or `kill` begins and ends."""


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    pieces, position = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]


def slot_at(text: str, start: int, quoting: Quoting) -> Slot | None:
    escaped = text.startswith("\\", start)
    if not text.startswith("{", start + escaped):
        return None
    placeholder = placeholder_at(text, start + escaped)
    if not placeholder:
        return None
    return Slot(start, start + escaped + len(placeholder.text), placeholder, quoting, escaped)


def literal_word(text: str, quoting: Quoting = "none", start: int = 0, end: int | None = None) -> Word:
    """Reads text in which nothing is special but placeholders."""
    word = Word()
    end = len(text) if end is None else end
    search = re.compile(r"\\\\|\\?\{").search
    position = start
    while found := search(text, position, end):
        position = found.end()
        if (slot := slot_at(text, found.start(), quoting)) and slot.end <= end:
            word.parts.append(text[start : slot.start])
            word.add(slot)
            position = start = slot.end
    word.parts.append(text[start:end])
    return word


def read_arguments(argv: tuple[str, ...]) -> Syntax:
    """Finds the slots in arguments that no shell reads. Positions count as if NULs joined the arguments."""
    syntax, command = Syntax(), SimpleCommand()
    text, start = "\0".join(argv), 0
    for argument in argv:
        word = literal_word(text, "none", start, start + len(argument))
        command.words.append(word)
        syntax.slots += (part for part in word.parts if isinstance(part, Slot))
        start += len(argument) + 1
    syntax.commands.append(command)
    return syntax
