"""BioQueue's formats: protocol exports, `k=v;` parameter strings and tab-separated job lists."""

import html.entities
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jobfit.model.errors import InputError
from jobfit.model.plan import Step
from jobfit.model.table import Table
from jobfit.protocol.definition import Protocol, check_step_count, default_step_name
from jobfit.sources.listfile import ListFile, check_job_count
from jobfit.sources.rows import Row, RowSource
from jobfit.sources.values import InputReader, check_key, history_ids

_QUOTED = r""""(?:[^"\\]|\\.)*"|(?<![^\s=|])'[^']*'"""
_BEFORE_A_DEFAULT = r"\{[^{}|]*\|\|"
_OPERATOR = r"[|&;<>`]|\$[({]"


def from_export(text: str, path: str) -> Protocol:
    try:
        loaded = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(loaded, dict) and "pipeline" in loaded:
        raise InputError(
            f"{path} is a BioQueue pipeline template. Export the protocols that it calls instead."
        )
    steps = loaded.get("step") if isinstance(loaded, dict) else None
    if not steps or not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise InputError(f'{path} is not a BioQueue export: it has no "step" list.')
    check_step_count(len(steps), path)
    export = _table(loaded, path)
    tables = [_table(step, path, f"step[{number}].") for number, step in enumerate(steps, 1)]
    ordered = sorted(enumerate(tables, 1), key=lambda entry: _order(*entry))
    taken: set[str] = set()
    return Protocol(
        name=_decode(export.text("name")) or os.path.splitext(os.path.basename(path))[0],
        description=_decode(export.text("description")),
        steps=tuple(_step(table, export, taken) for _, table in ordered),
        reference_descriptions=_references(loaded.get("reference")),
    )


def _table(values: Mapping[str, Any], path: str, prefix: str = "") -> Table:
    return Table({key: value for key, value in values.items() if value not in (None, "", [])}, path, prefix)


def _order(position: int, table: Table) -> int:
    written = table.parsed("step_order", (int, float, str), "a whole number", str) or str(position)
    if whole := re.fullmatch(r"\s*(-?[0-9]{1,9})(\.0)?\s*", written):
        return int(whole[1])
    raise table.error("step_order", f"expected a whole number, not {written!r}.")


def _step(table: Table, export: Table, taken: set[str]) -> Step:
    software, parameter = _decode(table.text("software")), _decode(table.text("parameter"))
    if software == "__SHELL__":
        software, run = "shell", parameter
    else:
        # To BioQueue a line break is only a space between arguments.
        pattern = r"""('[^']*'|"(?:[^"\\]|\\.)*"|\\.)|\\?\n"""
        run = _as_plain_words(
            re.sub(pattern, lambda found: found[1] or " ", f"{software} {parameter}").strip()
        )
    if not software or not run:
        raise table.error("software", "the step has no command.")
    local = str(table.values.get("force_local", "")).lower() in ("1", "true")
    step = Step(default_step_name(software, taken), "", "bioqueue", run, local=local, rerun=True)
    if name := table.parsed("env", (str, int), "the name of an environment", str):
        described = _table(
            export.table("environment").table(name).values, export.source, f"environment.{name}."
        )
        value = described.text("value") or name
        is_venv = re.search("venv|virtualenv", str(described.values.get("ve_type")), re.I)
        step = (
            step._replace(venv=value.removesuffix("/bin/activate")) if is_venv else step._replace(conda=value)
        )
    return step


def _as_plain_words(line: str) -> str:
    """Escapes backslashes, lone quotes and `#` in a line that BioQueue would give to no shell."""
    if re.search(_OPERATOR, re.sub(f"{_QUOTED}|{_BEFORE_A_DEFAULT}", "", line)):
        return line
    return re.sub(rf"""({_QUOTED}|\\[{{\s"'])|[\\'#()]""", lambda found: found[1] or f"\\{found[0]}", line)


def _references(listed: object) -> dict[str, str]:
    if isinstance(listed, list):
        listed = {str(item.get("name")): item.get("description") for item in listed if isinstance(item, dict)}
    items = listed.items() if isinstance(listed, dict) else ()
    return {name: _decode(description if isinstance(description, str) else "") for name, description in items}


def _decode(text: str | None) -> str:
    """Decodes HTML entities that end in `;`. `html.unescape` alone would also change `a&&copy`."""

    def character(found: re.Match[str]) -> str:
        is_entity = found[0][1] == "#" or found[0][1:] in html.entities.html5
        return html.unescape(found[0]).replace("\xa0", " ") if is_entity else found[0]

    decoded = re.sub(r"&(?:[A-Za-z0-9]{2,32}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});", character, text or "")
    return decoded.replace("\r\n", "\n").strip()


def parse_param_string(text: str, where: str, inputs: InputReader) -> dict[str, str]:
    values = {}
    for pair in filter(str.strip, _decode(text).split(";")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"{where}: {pair.strip()!r} has no '='. Write KEY=VALUE;KEY=VALUE;")
        key = key.partition("||")[0].rstrip()  # BioQueue's form names a parameter with its default.
        check_key(key, where)
        if re.fullmatch(r"\{\{?Uploaded:[^{}]+\}\}?", value):
            value = inputs.one(value, "/", f"{where}: {key}")
        elif token := re.search(r"\{(Uploaded|History|CrossAccess):", value):
            raise InputError(
                f"{where}: {key} holds a {{{token[1]}:}} placeholder, but a value is never expanded. "
                "Give that file as an input, or give its path."
            )
        values[key] = value
    return values


def read_job_list(path: str, directory: str, inputs: InputReader) -> RowSource:
    file = ListFile.read(path, directory)
    size, after, protocols = 0, set(), set()
    for number, line in file.entries():
        size += 1
        check_job_count(size, f"{file.name} is")
        protocol, _, entries, _ = _columns(line, f"{file.name}, line {number}")
        protocols.add(protocol)
        if len(protocols) > 1:
            raise file.error(number, "this is for another protocol. Use one list for each.")
        after |= history_ids([entries])
    if not size:
        raise InputError(f"{file.name} lists no jobs.")

    def rows() -> Iterator[Row]:
        for number, line in file.entries():
            where = f"{file.name}, line {number}"
            _, name, entries, parameters = _columns(line, where)
            name = name or _name_from(entries) or f"job{number}"
            yield Row(number, name, parse_param_string(parameters, where, inputs), entries)

    return RowSource(file, size, rows, after={"": after})


def _columns(line: str, where: str) -> tuple[str, str, str, str]:
    """Splits a line into the protocol's id, the job's name, its inputs and its parameters."""
    cells = [cell.strip() for cell in line.split("\t")]
    if cells[0].isdigit() and len(cells) == 3:
        return cells[0], "", cells[1], cells[2]
    if cells[0].isdigit() and len(cells) >= 4:
        return cells[0], cells[1], cells[2], cells[3]
    if not cells[0].isdigit() and 2 <= len(cells) <= 4:
        return "", "".join(cells[3:]), cells[0], cells[1]
    raise InputError(f"{where}: expected a protocol id, a name, inputs and parameters, separated by tabs.")


def _name_from(entries: str) -> str:
    """Names a job after its first input, so that it keeps its name when lines are added above it."""
    return re.split(r"[/:]", entries.split(";")[0].strip("{} "))[-1].partition(".")[0]
