"""A protocol's stages as text, for Graphviz, and for Mermaid."""

import re
from collections.abc import Iterator

from jobfit.cli.display.table import align
from jobfit.protocol.outline import Outline


def _text(outline: Outline) -> Iterator[str]:
    rows = [
        (node.name, node.per, "needs " * bool(node.needs) + ", ".join(node.needs)) for node in outline.nodes
    ]
    yield from align(rows, "<<<").split("\n")


def _dot(outline: Outline) -> Iterator[str]:
    yield "digraph {"
    yield "  node [shape=box]"
    for number, node in enumerate(outline.nodes):
        name, per = (re.sub(r'["\\]', r"\\\g<0>", text) for text in (node.name, node.per))
        yield f'  n{number} [label="{name}\\n{per}"]'
    yield from (f"  n{source} -> n{target}" for source, target in _edges(outline))
    yield "}"


def _mermaid(outline: Outline) -> Iterator[str]:
    yield "flowchart TD"
    for number, node in enumerate(outline.nodes):
        name, per = (
            re.sub(r"[^\w ,.-]", lambda found: f"#{ord(found[0])};", text) for text in (node.name, node.per)
        )
        yield f'  n{number}["{name}<br>{per}"]'
    yield from (f"  n{source} --> n{target}" for source, target in _edges(outline))


def _edges(outline: Outline) -> Iterator[tuple[int, int]]:
    numbers: dict[str, int] = {}
    for number, node in enumerate(outline.nodes):
        yield from ((numbers[name], number) for name in node.needs)
        numbers[node.name] = number


FORMS = {"text": _text, "dot": _dot, "mermaid": _mermaid}
