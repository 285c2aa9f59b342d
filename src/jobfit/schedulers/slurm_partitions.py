"""Reads the limits of Slurm's partitions, from their settings and the sizes of their nodes."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jobfit.model.units import MIB
from jobfit.schedulers.runner import Runner
from jobfit.settings.queues import SchedulerQueue


class _Nodes(NamedTuple):
    number: int
    cpus: int
    memory_mb: int
    gres: str


def read_partitions(run: Runner) -> Iterator[SchedulerQueue]:
    nodes: dict[str, list[_Nodes]] = {}
    for line in run("sinfo", "--all", "-h", "-e", "-o", "%R|%D|%c|%m|%G").checked().splitlines():
        if row := re.fullmatch(r"(\S+)\|(\d+)\|(\d+)\+?\|(\d+)\+?\|(.*)", line):
            nodes.setdefault(row[1], []).append(_Nodes(int(row[2]), int(row[3]), int(row[4]), row[5]))
    for line in run("scontrol", "--all", "-o", "show", "partition").checked().splitlines():
        fields = dict(re.findall(r"(\w+)=(\S*)", line))
        if fields.get("PartitionName") in nodes:
            yield _queue(fields, nodes[fields["PartitionName"]])


def _queue(fields: Mapping[str, str], nodes: list[_Nodes]) -> SchedulerQueue:
    def within(key: str, amount: int) -> int:
        return min(amount, int(fields[key])) if fields.get(key, "").isdecimal() else amount

    gpus: dict[str, int] = {}
    for each in nodes:
        for gpu_type, count in re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?=$|[,(])", each.gres):
            gpus[gpu_type] = max(gpus.get(gpu_type, 0), int(count))
    memory_mb = max(each.memory_mb for each in nodes)
    is_for_all = all(fields.get(key, "ALL") == "ALL" for key in ("AllowGroups", "AllowAccounts"))
    is_apart = "YES" in (fields.get(key) for key in ("Hidden", "RootOnly", "ReqResv"))
    return SchedulerQueue(
        name=fields["PartitionName"],
        max_time_s=_seconds(fields["MaxTime"]),
        # A site that does not schedule memory leaves its nodes at 1M.
        max_memory_bytes=within("MaxMemPerNode", memory_mb) * MIB if memory_mb > 1 else None,
        max_cpus=within("MaxCPUsPerNode", max(each.cpus for each in nodes)),
        gpus=gpus,
        max_nodes=within("MaxNodes", sum(each.number for each in nodes)),
        is_default=fields.get("Default") == "YES",
        is_open=is_for_all and not is_apart and fields.get("State") == "UP",
    )


def _seconds(clock: str) -> float | None:
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", clock)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60.0 + seconds
