"""Reads the limits of Slurm's partitions, from their settings and the sizes of their nodes."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jobfit.model.units import MIB
from jobfit.schedulers.runner import Runner
from jobfit.settings.queues import SchedulerQueue

_HARMLESS = {
    "DenyAccounts": ("",),
    "AllowQos": ("ALL",),
    "DenyQos": ("",),
    "MinNodes": ("0", "1"),
    "PreemptMode": ("OFF", "GANG"),
}


class _Nodes(NamedTuple):
    number: int
    cpus: int
    memory_mb: int
    gres: str


def read_partitions(run: Runner) -> Iterator[SchedulerQueue]:
    nodes, partitions = _nodes(run), _show(run, "PartitionName", "partition")
    usual = next((fields for fields in partitions.values() if fields.get("Default") == "YES"), {})
    for name, fields in partitions.items():
        if name in nodes:
            yield _queue(fields, usual, nodes[name])
        else:
            yield SchedulerQueue(name, is_default=fields is usual, is_open=False)


def _nodes(run: Runner) -> dict[str, list[_Nodes]]:
    """Returns each partition's kinds of node, less what scontrol says that they keep for the system."""
    listing = run("sinfo", "--all", "-h", "-e", "-o", "%R|%D|%c|%m|%N|%G").checked()
    listing = re.sub(r"\[(\d+)[^]]*]", r"\1", listing)  # The first node of a kind stands for all.
    rows = re.findall(r"(?m)^(\S+)\|(\d+)\|(\d+)\+?\|(\d+)\+?\|([^,|]+)[^|]*\|(.*)$", listing)
    told = _show(run, "NodeName", "node", ",".join({row[4] for row in rows})) if rows else {}
    nodes: dict[str, list[_Nodes]] = {}
    for partition, number, cpus, memory_mb, first, gres in rows:
        node = told.get(first, {})
        usable = int(node.get("CPUEfctv", cpus)), int(memory_mb) - int(node.get("MemSpecLimit", 0))
        nodes.setdefault(partition, []).append(_Nodes(int(number), *usable, gres))
    return nodes


def _show(run: Runner, key: str, *what: str) -> dict[str, dict[str, str]]:
    reply = run("scontrol", "--all", "-o", "show", *what)
    lines = (reply.stdout if key == "NodeName" else reply.checked()).splitlines()
    rows = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
    return {fields[key]: fields for fields in rows if key in fields}


def _has_a_catch(fields: Mapping[str, str], usual: Mapping[str, str]) -> bool:
    """Tells whether a job may be refused, billed whole nodes or preempted there, more than by default."""
    if any(fields.get(key, fine[0]) not in (*fine, usual.get(key)) for key, fine in _HARMLESS.items()):
        return True
    is_lower = int(fields.get("PriorityTier", 1)) < int(usual.get("PriorityTier", 1))
    takes_whole_nodes = fields.get("OverSubscribe") == "EXCLUSIVE" != usual.get("OverSubscribe")
    return takes_whole_nodes or (is_lower and fields.get("PreemptMode", "OFF") != "OFF")


def _queue(fields: Mapping[str, str], usual: Mapping[str, str], nodes: list[_Nodes]) -> SchedulerQueue:
    def within(key: str, amount: int) -> int:
        return min(amount, int(fields[key])) if fields.get(key, "").isdecimal() else amount

    gpus: dict[str, int] = {}
    for each in nodes:
        for gpu_type, count in re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?=$|[,(])", each.gres):
            gpus[gpu_type] = max(gpus.get(gpu_type, 0), int(count))
    memory_mb = max(each.memory_mb for each in nodes)
    is_for_all = all(fields.get(key, "ALL") == "ALL" for key in ("AllowGroups", "AllowAccounts"))
    is_apart = "YES" in (fields.get(key) for key in ("Hidden", "RootOnly", "ReqResv")) or _has_a_catch(
        fields, usual
    )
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
