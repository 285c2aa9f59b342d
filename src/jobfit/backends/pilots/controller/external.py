"""The site's own commands and files: another engine's demand, and the report of a round."""

import getpass
import json
import math
import os
import tempfile
from collections.abc import Mapping
from typing import Any

from jobfit.backends.pilots.controller.rounds import RoundResult
from jobfit.model.errors import InputError, UnavailableError
from jobfit.model.pilots import Demand
from jobfit.model.resources import Resources
from jobfit.model.table import Table
from jobfit.model.units import MIB, to_millicpus
from jobfit.schedulers.arrays import NoAnswer
from jobfit.schedulers.runner import Runner
from jobfit.settings.pilots import PilotSettings
from jobfit.system.text_files import read_document

_ROW_KEYS = ("cpus", "memory", "disk", "gpus", "os", "count")
_MOST_MB = 1 << 40


def read_demand(settings: PilotSettings, environment: Mapping[str, str]) -> list[Demand]:
    """Reads another engine's demand. Bad input is an error, since zero would cancel pending pilots."""
    if settings.demand_file:
        source, text = settings.demand_file, read_document(settings.demand_file)
        if not text.strip():
            raise InputError(f"{source} is empty. For no demand, write [].")
    else:
        source = "the output of demand_command"
        text = _run(settings, "demand_command", settings.demand_command or "", environment)
    try:
        is_list = text.lstrip().startswith("[")
        rows = (
            json.loads(text) if is_list else [json.loads(line) for line in text.splitlines() if line.strip()]
        )
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not a JSON list, nor a JSON object a line: {error}.") from None
    return [_read_row(row, source, number) for number, row in enumerate(rows, 1)]


def report(settings: PilotSettings, outcome: RoundResult, environment: Mapping[str, str]) -> None:
    """Hands the round's totals to the report command, if there is one. Raises UnavailableError."""
    if not settings.report_command:
        return
    fleet = outcome.fleet
    partitions = {
        name: {
            "running": fleet.count_in(name, "running"),
            "pending": fleet.count_in(name, "pending"),
            "launched": sum(launch.pilots for launch in outcome.launches if launch.partition.name == name),
        }
        for name in fleet.health
    }
    document = {
        "id": settings.report_id or f"{getpass.getuser()}@{os.uname().nodename}",
        "cluster": fleet.cluster,
        **{key: sum(each[key] for each in partitions.values()) for key in ("running", "pending", "launched")},
        "cancelled": len(outcome.cancelled),
        "trouble": fleet.trouble,
        "partitions": partitions,
    }
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(document), file=file, flush=True)
        _run(settings, "report_command", settings.report_command, environment, file.name)


def _run(
    settings: PilotSettings, key: str, line: str, environment: Mapping[str, str], stdin: str = os.devnull
) -> str:
    site = settings.cluster._replace(commands={key: ("/bin/bash", "-e", "-o", "pipefail", "-c", line)})
    try:
        return Runner(site, environment)(key, cwd=settings.folder, stdin=stdin).checked()
    except NoAnswer as error:
        raise UnavailableError(f"{site.name}: {error}") from None


def _read_row(row: Any, source: str, number: int) -> Demand:
    if not isinstance(row, dict):
        raise InputError(f'{source}: row {number}: expected an object like {{"cpus": 1, "memory": 2000}}.')
    table = Table({key: value for key, value in row.items() if value is not None}, source, f"row {number}: ")
    table.allow(_ROW_KEYS)
    memory_bytes, disk_bytes = (
        table.parsed(key, (int, float), "megabytes", _from_mb) for key in ("memory", "disk")
    )
    need = Resources(
        millicpus=to_millicpus(table.number("cpus") or 1),
        memory_bytes=memory_bytes or 0,
        disk_bytes=disk_bytes or 0,
        gpus=table.count("gpus") or 0,
    )
    count = table.count("count")
    return Demand(need, 1 if count is None else count, os=table.text("os"))


def _from_mb(megabytes: float) -> int:
    if not 0 <= megabytes < _MOST_MB:
        raise InputError(f"expected megabytes from 0 up, not {megabytes}.")
    return math.ceil(megabytes * MIB)
