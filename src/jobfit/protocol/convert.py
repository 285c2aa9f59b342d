"""Writes a BioQueue export as a TOML protocol that runs the same commands."""

import json
import re
from collections.abc import Collection, Iterator

from jobfit.command.lexer import lex
from jobfit.command.placeholders import NAME
from jobfit.command.syntax import Edit, apply_edits
from jobfit.model.errors import InputError
from jobfit.protocol.definition import Protocol
from jobfit.protocol.loader import load_protocol
from jobfit.sources.values import check_text
from jobfit.system.caller import Caller


def convert(path: str, caller: Caller) -> str:
    protocol = load_protocol(path, caller)
    if protocol.steps[0].form != "bioqueue":
        raise InputError(f"{path} is already a TOML protocol. Give a BioQueue export.")
    text = "".join(f"{line}\n" for line in _lines(protocol))
    check_text((text, *(step.run for step in protocol.steps)), path)
    return text


def _lines(protocol: Protocol) -> Iterator[str]:
    yield f"name = {_string(protocol.name)}"
    if protocol.description:
        yield f"description = {_string(protocol.description)}"
    if protocol.reference_descriptions:
        yield "\n# Give these with --ref NAME=PATH, or fill them in here.\n[references]"
        for name, description in protocol.reference_descriptions.items():
            line = f'# {name} = ""  # {" ".join(description.split())}'.rstrip(" #")
            yield "".join(filter(str.isprintable, line))
    for step in protocol.steps:
        yield f"\n[[step]]\nname = {_string(step.name)}"
        yield f"run = {_string(_respell(step.run, protocol.reference_descriptions))}"
        yield from (f"{key} = {_string(value)}" for key in ("conda", "venv") if (value := getattr(step, key)))
        if step.local:
            yield "local = true"


def _respell(run: str, references: Collection[str]) -> str:
    """Rewrites an export's placeholders for TOML, where a parameter splits into words only as `{Words:}`."""
    edits = []
    for slot in lex(run).slots:
        placeholder = slot.placeholder
        name, argument, default = placeholder.name, placeholder.argument, placeholder.default
        is_key = placeholder.key == name and re.fullmatch(NAME, name)
        if slot.escaped or not (placeholder.is_built_in or (is_key and slot.quoting in ("bare", "double"))):
            continue
        if slot.quoting == "bare":
            default = default and _respell(default, references)
            if is_key and name not in references:
                name, argument = "Words", name
        body = (
            name + ("" if argument is None else f":{argument}") + ("" if default is None else f"||{default}")
        )
        braces = 2 if run[slot.start - 1 : slot.start] == "{" else 1
        edits.append(Edit(slot.start, slot.end, "{" * braces + body + "}" * braces))
    return apply_edits(run, edits)


def _string(text: str) -> str:
    """Writes a TOML string, as a literal one where that saves escapes."""
    if re.search(r'["\\\n]', text) and not re.search(r"[\0-\x08\x0b-\x1f\x7f]|'''", text):
        if "\n" in text:
            return f"'''\n{text}'''"
        return f"'''{text}'''" if "'" in text else f"'{text}'"
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
