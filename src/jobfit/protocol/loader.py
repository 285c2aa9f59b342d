"""Opens a protocol file of either format."""

from __future__ import annotations

import os

from jobfit.command.paths import absolute, locate_environments
from jobfit.protocol.definition import from_toml
from jobfit.protocol.steps import Protocol
from jobfit.system.caller import Caller
from jobfit.system.text_files import parse_toml, read_document


def load_protocol(path: str, caller: Caller) -> Protocol:
    """Reads a protocol. The paths of its environments and references start from the file's folder."""
    protocol = _parse(read_document(path, "" if os.path.isabs(path) else caller.path(".")), path)
    folder, home = os.path.dirname(caller.path(path)), caller.environment.get("HOME")
    return protocol._replace(
        steps=tuple(locate_environments(step, folder, home) for step in protocol.steps),
        gather=tuple(locate_environments(step, folder, home) for step in protocol.gather),
        references={key: file and absolute(file, folder, home) for key, file in protocol.references.items()},
    )


def _parse(text: str, path: str) -> Protocol:
    # Told apart by content, because the first BioQueue named its exports `.txt`.
    if text.lstrip().startswith("{") or path.lower().endswith(".json"):
        from jobfit.protocol.bioqueue import from_export

        return from_export(text, path)
    # A parameter is text, so 0.10 and 1e-5 must stay as they were written.
    return from_toml(parse_toml(text, path, parse_float=lambda number: number.replace("_", "")))
