"""A text with placeholders, parsed once and then bound to each job's values. A value is never scanned."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from jobfit.command.hazards import Hazard, find_hazards
from jobfit.command.lexer import lex
from jobfit.command.paths import inside
from jobfit.command.placeholders import OF_STAGES, Placeholder, check_nesting
from jobfit.command.scope import NoMatch, Scope, look_up, resolve, takes_lists
from jobfit.command.syntax import Edit, Slot, Syntax, Word, apply_edits, read_arguments

CommandText = str | tuple[str, ...]
"""A shell script, or arguments that no shell reads."""


class Template(NamedTuple):
    source: CommandText
    syntax: Syntax
    hazards: dict[int, Hazard]
    has_defaults: bool


@lru_cache(maxsize=2048)
def parse(source: CommandText) -> Template:
    syntax = lex(source) if isinstance(source, str) else read_arguments(source)
    has_defaults = any(slot.placeholder.default is not None for slot in syntax.slots)
    return Template(source, syntax, find_hazards(syntax) if syntax.slots else {}, has_defaults)


def _layers(source: CommandText, is_unset: Callable[[Slot], bool]) -> Iterator[Template]:
    """Yields the template as it was written, and then with each further layer of defaults written in."""
    template: Template | None = parse(source)
    depth = 0
    while template:
        check_nesting(depth)
        yield template
        template, depth = _with_defaults(template, is_unset), depth + 1


def slots_of(source: CommandText) -> Iterator[tuple[Slot, Template]]:
    """Yields every slot that a job could meet, those inside defaults included, with its template."""
    for template in _layers(source, lambda _: True):
        yield from ((slot, template) for slot in template.syntax.slots if not slot.escaped)


def placeholders_of(source: CommandText) -> list[Placeholder]:
    return [slot.placeholder for slot, _ in slots_of(source)]


def _with_defaults(template: Template, is_unset: Callable[[Slot], bool]) -> Template | None:
    """Writes the outermost defaults in as the author's own text. Returns None if no default applies."""
    source = template.source
    text = source if isinstance(source, str) else "\0".join(source)
    edits = []
    for slot in template.syntax.slots:
        default = slot.placeholder.default
        if default is None or slot.escaped or not is_unset(slot):
            continue
        start = slot.start
        if slot.quoting == "bare":
            # `chrM|chrY` is a pattern; a pipe has a space beside it.
            default = re.sub(
                r"""('[^']*'|"[^"]*"|\\.)|(?<=[^\s|])\|(?=[^\s|])""", lambda m: m[1] or r"\|", default
            )
        elif len(source) > 1 and slot.quoting == "none" and _is_whole_argument(text, slot):
            default = "\0".join(default.split())
            start -= not default  # An empty argument goes, with the separator before it.
        edits.append(Edit(start, slot.end, default))
    if not edits:
        return None
    text = apply_edits(text, edits)
    return parse(text if isinstance(source, str) else tuple(text.split("\0")))


def _is_whole_argument(text: str, slot: Slot) -> bool:
    return text[slot.start - 1 : slot.start] == "\0" and text[slot.end : slot.end + 1] in ("", "\0")


class Bound(NamedTuple):
    template: Template
    values: dict[int, Sequence[str]]
    """The words of each slot, by the slot's start. A slot that is missing here stays as it was written."""
    unescaped: set[int]

    def text_of(self, slot: Slot) -> str:
        """Returns what stands in the command for a slot that has no value."""
        return "\\" * (slot.escaped and slot.start not in self.unescaped) + slot.placeholder.text

    def words(self, word: Word) -> list[str]:
        """Fills in a word. A list gives a word per item, and text around it joins the first and the last."""
        words, vanishes = [""], False
        for part in word.parts:
            if isinstance(part, str):
                words[-1] += part
            elif (items := self.values.get(part.start)) is None:
                words[-1] += self.text_of(part)
            elif items:
                words[-1] += items[0]
                words += items[1:]
            else:
                vanishes = True
        return [] if vanishes and words == [""] else words


def template_for(scope: Scope, source: CommandText) -> Template:
    """Parses the text, and writes in the defaults that this job falls back on."""
    if not (template := parse(source)).has_defaults:
        return template
    *_, template = _layers(source, lambda slot: _is_unset(scope, slot))
    return template


def bind(scope: Scope, source: CommandText) -> Bound:
    """Gives each placeholder its values. It refuses one that matches nothing, or whose value could be run."""
    if scope.step.literal:
        return Bound(parse(source), {}, set())
    template = template_for(scope, source)
    form = scope.step.form
    bound = Bound(template, {}, set())
    for slot in template.syntax.slots:
        placeholder = slot.placeholder
        if slot.escaped:
            # Elsewhere, the backslash may be meant for the program.
            if form in ("protocol", "bioqueue") or is_known(scope, slot):
                bound.unescaped.add(slot.start)
            continue
        items = resolve(scope, placeholder, split=form == "bioqueue" and slot.quoting == "bare")
        if items is None:
            continue
        if scope.as_before:
            items = list(map(scope.as_before, items))
        if hazard := template.hazards.get(slot.start):
            for item in items:
                hazard.check(placeholder.text, item)
            if slot.quoting != "bare":
                items = [" ".join(items)]
        bound.values[slot.start] = items
    return bound


def is_known(scope: Scope, slot: Slot) -> bool:
    placeholder = slot.placeholder
    if placeholder.name in OF_STAGES and placeholder.argument is not None:
        return takes_lists(scope.plan, placeholder)
    return (
        placeholder.is_built_in or placeholder.default is not None or resolve(scope, placeholder) is not None
    )


def _is_unset(scope: Scope, slot: Slot) -> bool:
    if (key := slot.placeholder.key) is not None:
        return not look_up(scope, key)
    try:
        resolve(scope, slot.placeholder)
    except NoMatch:
        return True
    return False


def fill(scope: Scope, text: str) -> str:
    """Fills in a path or a variable's value, which stays one text whatever it holds."""
    if "{" not in text:
        return text
    bound = bind(scope, (text,))
    return " ".join(bound.words(bound.template.syntax.commands[0].words[0]))


def temp_patterns(scope: Scope) -> list[str]:
    """Returns the step's `temp` entries as absolute glob patterns, in which values match only themselves."""
    import glob

    patterns = []
    for entry in scope.step.temp:
        bound = bind(scope, (entry,))
        for start, items in bound.values.items():
            bound.values[start] = [glob.escape(item) for item in items]
        words = bound.words(bound.template.syntax.commands[0].words[0])
        patterns += [inside(glob.escape(scope.cwd), word, f"temp = {entry!r}") for word in words]
    return patterns
