"""Reads the manual's pages: their code blocks, commands and links.

A comment on the line before a block says how to treat it:

    <!-- file: call.toml -->     the block is written to that file; config.toml is the configuration
    <!-- not run: the reason -->
"""

import re
from pathlib import Path
from typing import NamedTuple

from support.tools import ROOT

_BLOCK = re.compile(r"^(?:<!-- (file|not run): ([^\n]+?) -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)


class Block(NamedTuple):
    language: str
    text: str
    file: str | None
    is_run: bool

    @property
    def commands(self):
        """In a console block they follow a prompt. A backslash continues one."""
        prompt = {"console": r"\$ ", "sh": "", "bash": "", "crontab": ""}.get(self.language)
        return [] if prompt is None else re.findall(rf"^{prompt}((?:.*\\\n)*.+)", self.text, re.M)


class Page(NamedTuple):
    path: Path

    @property
    def blocks(self):
        return [
            Block(
                language, text, value if mark == "file" else None, language == "console" and mark != "not run"
            )
            for mark, value, language, text in _BLOCK.findall(self.path.read_text())
        ]

    @property
    def prose(self):
        return _BLOCK.sub("", self.path.read_text())

    @property
    def code_spans(self):
        return [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    @property
    def anchors(self):
        headings = re.findall(r"^#+ (.+)", self.prose, re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


MANUAL = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
EXAMPLES = [Page(path) for path in sorted(ROOT.glob("examples/*/README.md"))]


def name_of(page):
    return str(page.path.relative_to(ROOT))
