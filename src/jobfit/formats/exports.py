"""The file of `jobfit usage --export`, with which a lab learns each tool only once.

A file holds kinds and measurements, and the values of commands only if the user asks. People pass it around
and edit it, so unlike the codec, its reader checks the range of each number and names what is wrong.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_LIST_BYTES
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import DatedRun, Run
from jobfit.model.text import as_unicode, printable
from jobfit.model.units import format_size
from jobfit.system.text_files import read_start

_FORMAT, _VERSION = "jobfit-usage", 1
_FLAGS = ("out_of_memory", "crowded", "self_sized_cpus", "self_sized_memory", "trial")
_LARGEST_NUMBER = 1 << 60


def export_text(history: Mapping[str, Sequence[DatedRun]], with_values: bool) -> str:
    kinds = {kind: [_encode(run, with_values) for run in runs] for kind, runs in history.items()}
    return json.dumps({"format": _FORMAT, "version": _VERSION, "kinds": kinds}) + "\n"


def read_export(path: str) -> dict[str, list[DatedRun]]:
    data = read_start(path, MAX_LIST_BYTES + 1)
    if len(data) > MAX_LIST_BYTES:
        raise InputError(f"{path} is too large. The most is {format_size(MAX_LIST_BYTES)}.")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise InputError(f"{path} was not written by `jobfit usage --export`.")
    if document.get("version") != _VERSION:
        raise InputError(f"{path} was exported by a newer jobfit. Upgrade this one to import it.")
    if not isinstance(kinds := document.get("kinds"), dict):
        raise InputError(f"{path} is damaged: it has no kinds. Export it again.")
    imported = {}
    for kind, runs in kinds.items():
        try:
            imported[as_unicode(kind)] = [_decode(_table(run, "a run")) for run in _list(runs)]
        except ValueError as error:
            raise InputError(
                printable(f"{path} is damaged at kind '{kind}': {error}. Export it again.")
            ) from None
    return imported


def _encode(dated: DatedRun, with_values: bool) -> dict[str, Any]:
    run = dated.run
    return {
        "ended_at": dated.ended_at,
        "input_bytes": run.input_bytes,
        "duration_s": run.duration_s,
        "grant": {
            "cpus": run.granted.millicpus / 1000,
            "memory_bytes": run.granted.memory_bytes,
            "disk_bytes": run.granted.disk_bytes,
        },
        "used": run.used._asdict(),
        **({"mean_bytes": run.mean_bytes} if run.mean_bytes else {}),
        # A command with no values has nothing to give away, and the reader should know that it had none.
        **(
            {"values": dict(run.values)} if run.values is not None and (with_values or not run.values) else {}
        ),
        **{flag: True for flag in _FLAGS if getattr(run, flag)},
    }


def _decode(run: dict[str, Any]) -> DatedRun:
    grant, used = _table(run.get("grant"), "grant"), _table(run.get("used"), "used")
    granted = Resources(
        round((_number(grant, "cpus", most=1e6) or 0) * 1000),
        _size(grant, "memory_bytes") or 0,
        _size(grant, "disk_bytes") or 0,
    )
    usage = Usage(_number(used, "cpus", most=1e6), *(_size(used, key) for key in Usage._fields[1:]))
    values = run.get("values")
    if values is not None and not all(type(value) is str for value in _table(values, "values").values()):
        raise ValueError("a value is not text")
    flags: dict[str, Any] = {flag: run.get(flag) is True for flag in _FLAGS}
    measured = Run(_size(run, "input_bytes"), _number(run, "duration_s"), granted, usage, **flags)
    return DatedRun(
        _number(run, "ended_at") or 0.0, measured._replace(values=values, mean_bytes=_size(run, "mean_bytes"))
    )


def _list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("expected a list of runs")
    return value


def _table(value: object, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} is not an object")
    return value


def _number(table: dict[str, Any], key: str, most: float = _LARGEST_NUMBER) -> float | None:
    if (value := table.get(key)) is None:
        return None
    if type(value) not in (int, float) or not 0 <= value <= most:
        raise ValueError(f"{key} is not a number from 0 to {most:g}")
    return float(value)


def _size(table: dict[str, Any], key: str) -> int | None:
    return None if (value := _number(table, key)) is None else int(value)
