"""Opens a protocol file of either format."""

from __future__ import annotations

from jobfit.protocol.definition import from_toml
from jobfit.protocol.steps import Protocol
from jobfit.system.text_files import parse_toml, read_document


def load_protocol(path: str) -> Protocol:
    text = read_document(path)
    # Told apart by content, because the first BioQueue named its exports `.txt`.
    if text.lstrip().startswith("{") or path.lower().endswith(".json"):
        from jobfit.protocol.bioqueue import from_export

        return from_export(text, path)
    # A parameter is text, so 0.10 and 1e-5 must stay as they were written.
    return from_toml(parse_toml(text, path, parse_float=lambda number: number.replace("_", "")))
