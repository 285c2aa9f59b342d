"""Reads a protocol file: TOML, or a BioQueue export."""

import os
from collections.abc import Collection

from jobfit.command.paths import absolute, locate_environments
from jobfit.model.errors import InputError
from jobfit.model.formula import parse_amount
from jobfit.model.plan import Amount, Need, Step
from jobfit.model.table import Table
from jobfit.protocol.definition import Protocol, check_step_count, default_step_name
from jobfit.sources.values import check_key, check_variable
from jobfit.system.caller import Caller
from jobfit.system.text_files import parse_toml, read_document

_KEYS = ("name", "description", "inputs", "params", "references", "step", "gather")
_STEP_KEYS = (
    *("name", "run", "kind", "cpus", "mem", "disk", "gpus", "time", "nodes", "use", "local"),
    *("conda", "venv", "modules", "container", "env", "retries", "rerun", "pipefail", "temp", "keep_partial"),
)


_NEED_FIELDS = {**{key: key for key in ("cpus", "mem", "disk", "gpus", "nodes")}, "time": "time_s"}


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
    return _from_toml(parse_toml(text, path, parse_float=lambda number: number.replace("_", "")))


def _from_toml(table: Table) -> Protocol:
    table.allow(_KEYS)
    steps, gather = table.tables("step"), table.tables("gather")
    if not steps:
        raise InputError(f'{table.source} has no steps. Add a [[step]] line, and under it run = "COMMAND".')
    check_step_count(len(steps) + len(gather), table.source)
    params, references = table.table("params"), table.table("references")
    for section in (params, references):
        for key in section.values:
            check_key(key, f"{table.source}: {section.prefix}{key}")
    return Protocol(
        name=table.text("name") or os.path.splitext(os.path.basename(table.source))[0],
        description=table.text("description") or "",
        steps=_steps(steps),
        gather=_steps(gather),
        inputs=table.texts("inputs"),
        params=_scalars(params),
        references={key: references.text(key) or "" for key in references.values},
    )


def _steps(tables: list[Table]) -> tuple[Step, ...]:
    taken: set[str] = set()
    for table in tables:
        table.allow(_STEP_KEYS)
        if name := table.text("name"):
            if name in taken:
                raise table.error("name", f"two steps are called {name!r}. Give each its own name.")
            taken.add(name)
    return tuple(_step(table, taken) for table in tables)


def _step(table: Table, taken: set[str]) -> Step:
    run = table.text("run") or ""
    if not run.strip():
        raise table.error("run", 'a step needs a command: run = "COMMAND".')
    use, env = table.table("use"), table.table("env")
    templates = {_NEED_FIELDS[key]: text for key, text in _take_templates(table, _NEED_FIELDS).items()}
    templates |= {f"use.{name}": text for name, text in _take_templates(use, use.values).items()}
    for name in env.values:
        check_variable(name, f"{table.source}: {env.prefix}{name}")
    return Step(
        name=table.text("name") or default_step_name(run, taken),
        kind=table.text("kind") or "",
        form="protocol",
        run=run,
        need=Need(
            cpus=table.cpus("cpus"),
            mem=_amount(table, "mem"),
            disk=_amount(table, "disk"),
            gpus=table.count("gpus"),
            time_s=table.duration("time"),
            nodes=table.count("nodes", least=1),
            resources={name: use.count(name) or 0 for name in use.values},
            templates=templates,
        ),
        local=bool(table.flag("local")),
        conda=table.text("conda"),
        venv=table.text("venv"),
        modules=table.texts("modules"),
        container=table.text("container"),
        env=_scalars(env),
        retries=table.count("retries") or 0,
        rerun=table.flag("rerun") is not False,
        pipefail=table.flag("pipefail") is not False,
        temp=table.texts("temp"),
        keep_partial=bool(table.flag("keep_partial")),
    )


def _take_templates(table: Table, keys: Collection[str]) -> dict[str, str]:
    """Removes from the table those of the keys that hold a placeholder."""
    taken = {
        key: text
        for key, text in table.values.items()
        if key in keys and "{" in str(text) and type(text) is str
    }
    table.values = {key: value for key, value in table.values.items() if key not in taken}
    return taken


def _amount(table: Table, key: str) -> Amount | None:
    return table.parsed(key, (str, int), 'a size like "2G"', lambda value: parse_amount(str(value)))


def _scalars(table: Table) -> dict[str, str]:
    def as_text(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    expected = "text, a number, true or false (for several arguments, write one text and use {Words:KEY})"
    return {key: table.parsed(key, (str, int, bool), expected, as_text) or "" for key in table.values}
