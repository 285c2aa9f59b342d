"""Writes a bound shell template out twice: as the script that bash runs, and as a line for people.

In the script, values are assigned to variables at the top and the command only refers to those, so that
no value is ever part of the text that bash parses as commands.
"""

import re
from collections.abc import Iterable, Sequence
from shlex import quote

from jobfit.command.programs import program_index
from jobfit.command.reporting import reporting
from jobfit.command.syntax import Edit, Quoting, Slot, apply_edits
from jobfit.command.template import Bound

# What goes around a variable so that it stands in double quotes.
_AROUND: dict[Quoting, tuple[str, str]] = {
    "bare": ('"', '"'),
    "operand": ('"', '"'),
    "single": ("'\"", "\"'"),
    "ansi": ("'\"", "\"$'"),
}
_ONE_WORD = ("operand", "heredoc", "quoted-heredoc")


def to_script(bound: Bound) -> tuple[str, bool]:
    """Returns the script, and whether it reports to its keeper."""
    source, syntax = str(bound.template.source), bound.template.syntax
    # An exported function runs in another shell, which sees only exported variables.
    export = "export " if "export -f" in source else ""
    names: dict[tuple[str, tuple[str, ...]], str] = {}
    prelude, edits = reporting(source, syntax, bool(export))
    edits += syntax.edits
    for slot, items in _slots(bound):
        if items is None:
            text = bound.text_of(slot)
        elif items:
            # The variable is named after its placeholder, since a message may quote the command.
            written = re.sub(r"(?a)\W+", "_", slot.placeholder.text[1:-1])
            name = names.setdefault((written, tuple(items)), f"_jobfit_{len(names) + 1}_{written}")
            before, after = _AROUND.get(slot.quoting, ("", ""))
            text = f"{before}${{{name}{'[@]' if len(items) > 1 else ''}}}{after}"
        else:
            text = ""
        edits.append(Edit(slot.start, slot.end, text))
    assignments = (
        f"{name}=({' '.join(map(quote, items))}); "
        if len(items) > 1
        else f"{export}{name}={quote(items[0])}; "
        for (_, items), name in names.items()
    )
    return prelude + "".join(assignments) + apply_edits(source, edits), bool(prelude)


def to_display(bound: Bound) -> str:
    edits = (
        Edit(slot.start, slot.end, bound.text_of(slot) if items is None else _in_place(items, slot.quoting))
        for slot, items in _slots(bound)
    )
    return apply_edits(str(bound.template.source), edits)


def _slots(bound: Bound) -> Iterable[tuple[Slot, Sequence[str] | None]]:
    """Yields each slot with its words, which are joined where the shell takes only one word."""
    assigned: set[Slot | str] = set()
    if any(len(items) > 1 for items in bound.values.values()):
        for command in bound.template.syntax.commands:
            start = program_index([word.text for word in command.words])
            assigned.update(part for word in (*command.words[:start], *command.fed) for part in word.parts)
    for slot in bound.template.syntax.slots:
        items = bound.values.get(slot.start)
        joined = items and (slot.quoting in _ONE_WORD or slot in assigned)
        yield slot, [" ".join(items)] if items and joined else items


def _in_place(items: Sequence[str], quoting: Quoting) -> str:
    if quoting in ("bare", "operand"):
        return " ".join(map(quote, items))
    if quoting == "single":
        return "' '".join(item.replace("'", "'\\''") for item in items)
    if quoting == "quoted-heredoc":
        return " ".join(items)
    special, between = {"double": (r'[\\$`"]', '" "'), "ansi": (r"[\\']", "' $'")}.get(
        quoting, (r"[\\$`]", " ")
    )
    return between.join(re.sub(special, r"\\\g<0>", item) for item in items)
