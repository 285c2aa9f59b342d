"""How many pilots, of what size, and where.

Demand is served once. It goes first into the free room of running pilots, then into pending ones, and only
what is left asks for new pilots, partition by partition. A pending pilot that gets none is unneeded.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jobfit.model.pilots import SORT_KEYS, Demand, Partition, overhead_bytes, room_of
from jobfit.model.resources import Resources
from jobfit.model.units import MIB

_DISK_MARGIN = 1.1
_LEAST_OWN_PILOT_BYTES = 512 * MIB
_FRESH_S = 30.0
_ORDINARY_BYTES_PER_CPU = 2000 * MIB


class Supply(NamedTuple):
    """A pilot that the scheduler holds."""

    name: str
    partition: str
    pending: bool
    room: Resources
    """This is what it could still take on."""
    age_s: float = 0.0


class Launch(NamedTuple):
    partition: Partition
    shape: Resources
    pilots: int


class Provision(NamedTuple):
    launches: Sequence[Launch]
    unneeded: Sequence[str]


def provision(
    demand: Iterable[Demand],
    partitions: Sequence[Partition],
    supply: Sequence[Supply],
    prioritize: Sequence[str],
    most_new: Mapping[str, int],
) -> Provision:
    """Returns the pilots to launch and to cancel. `most_new` holds back failing partitions."""
    unserved = {row: row.jobs for row in grouped(demand, prioritize)}
    by_name = {partition.name: partition for partition in partitions}
    unneeded = []
    for pilot in sorted(supply, key=lambda pilot: pilot.pending):
        home = by_name.get(pilot.partition)
        if not (home and _serve(unserved, home, pilot.room, pilot.age_s)) and pilot.pending:
            unneeded.append(pilot.name)
    launches = []
    working = [each for each in partitions if each.max_total and each.name not in most_new]
    for partition in partitions:
        shapes: Counter[Resources] = Counter()
        for _ in range(min(budget(partition, supply), most_new.get(partition.name, partition.per_round))):
            suited = (row for row in unserved if partition.admits(row))
            if not (first := next((row for row in suited if not _is_wasted(partition, row, working)), None)):
                break
            shape = shape_for(partition, first.need)
            _serve(unserved, partition, room_of(shape), 0.0)
            shapes[shape] += 1
        launches += [Launch(partition, shape, count) for shape, count in shapes.items()]
    return Provision(launches, unneeded)


def _is_wasted(partition: Partition, row: Demand, working: Sequence[Partition]) -> bool:
    """Returns whether an ordinary partition could take what this large-memory or GPU one would."""
    if partition.payload:
        return False
    shape = shape_for(partition, row.need)
    others = (shape_for(other, row.need) for other in working if other.admits(row))
    return any(
        (shape.gpus > 0 and not other.gpus)
        or (shape.gpus >= other.gpus and _per_cpu(shape) > max(2 * _per_cpu(other), _ORDINARY_BYTES_PER_CPU))
        for other in others
    )


def _per_cpu(shape: Resources) -> float:
    return shape.memory_bytes * 1000 / shape.millicpus


def grouped(demand: Iterable[Demand], prioritize: Sequence[str]) -> list[Demand]:
    """Returns one row per need. A key sorts the largest first, or with a `-` the smallest."""
    counts: Counter[Demand] = Counter()
    for row in demand:
        counts[row._replace(jobs=0)] += row.jobs

    def rank(row: Demand) -> list[int]:
        need = row.need
        values = {"gpus": need.gpus, "memory": need.memory_bytes, "cpus": need.millicpus}
        values |= {"disk": need.disk_bytes, "count": row.jobs}
        return [values[key[1:]] if key[0] == "-" else -values[key] for key in (*prioritize, *SORT_KEYS)]

    return sorted((row._replace(jobs=jobs) for row, jobs in counts.items() if jobs), key=rank)


def budget(partition: Partition, supply: Sequence[Supply]) -> int:
    """Returns how many new pilots its limits allow in this round."""
    pending = [pilot.pending for pilot in supply if pilot.partition == partition.name]
    return max(
        0, min(partition.per_round, partition.max_total - len(pending), partition.max_idle - sum(pending))
    )


def shape_for(partition: Partition, need: Resources) -> Resources:
    """Returns the pilot that this partition starts for a job."""
    if partition.fixed:
        return partition.fixed
    memory_bytes = need.memory_bytes * partition.memory_margin
    if not partition.payload:
        memory_bytes = max(memory_bytes + overhead_bytes(need), _LEAST_OWN_PILOT_BYTES)
    cpus = max(1, math.ceil(need.millicpus / 1000))
    if partition.bytes_per_core:
        cpus = max(cpus, math.ceil(memory_bytes / partition.bytes_per_core))
    disk_bytes = _whole_mib(need.disk_bytes * _DISK_MARGIN)
    return need._replace(millicpus=1000 * cpus, memory_bytes=_whole_mib(memory_bytes), disk_bytes=disk_bytes)


def has_time_for(time_s: float | None, lifetime_s: float, retire_s: float, age_s: float) -> bool:
    """Returns whether a pilot lives long enough for a job. In its first moments it counts as new."""
    if age_s <= min(_FRESH_S, lifetime_s / 10):
        age_s = 0.0
    return (retire_s if time_s is None else time_s) <= lifetime_s - age_s


def how_many_fit(need: Resources, room: Resources) -> int:
    free = room.amounts()
    return max(0, min((free[name] // amount for name, amount in need.amounts().items() if amount), default=1))


def _serve(unserved: dict[Demand, int], partition: Partition, room: Resources, age_s: float) -> bool:
    """Fills one pilot from the unserved demand, and returns whether it got any."""
    served = False
    for row, jobs in list(unserved.items()):
        if room.millicpus <= 0:
            break
        in_time = has_time_for(row.time_s, partition.lifetime_s, partition.retire_s, age_s)
        if in_time and partition.admits(row) and (taken := min(jobs, how_many_fit(row.need, room))):
            room = room.plus(row.need, -taken)
            served = True
            unserved[row] -= taken
            if not unserved[row]:
                del unserved[row]
    return served


def _whole_mib(size_bytes: float) -> int:
    return MIB * math.ceil(round(size_bytes / MIB, 6))
