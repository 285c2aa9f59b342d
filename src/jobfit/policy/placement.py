"""What a step is granted inside a pilot, and for how long it needs one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from jobfit.model.pilots import Partition, memory_for_steps
from jobfit.model.plan import EMPTY, Need, Step
from jobfit.model.resources import Resources
from jobfit.model.runs import Features
from jobfit.model.units import format_duration, to_millicpus
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.sizing import Situation, Sizing, size_step

_AFTER_A_CUT = 2.0


class Placement(NamedTuple):
    sizing: Sizing
    need: Resources
    """This is the grant, less a learned need for disk: workspaces are not on a pilot's scratch disk."""
    time_s: float | None
    is_whole: bool = False
    """Nothing was cut to make it fit."""


def why_no_partition(need: Need, partitions: Sequence[Partition]) -> str | None:
    """Returns why no partition can take what was declared, or None if one can."""
    if any(partition.payload for partition in partitions):
        return "its pilots work for another engine, and run no steps of jobfit's"
    if (need.nodes or 1) > 1:
        return f"it needs {need.nodes} nodes, and a pilot has one"
    if any(_takes(partition, need) for partition in partitions):
        return None
    asked = [Resources(**_declared(need)).describe()]
    asked += [format_duration(need.time_s)] if need.time_s else []
    offered = "; ".join(map(_describe, partitions))
    return f"it needs {', '.join(filter(None, asked)) or 'no GPU'}, and {offered}"


def place(
    step: Step,
    features: Features,
    model: KindModel,
    partitions: Sequence[Partition],
    waiting_siblings: int = 1,
    miss_bytes: int | None = None,
    cut_after_s: float = 0.0,
) -> Placement:
    """Sizes it for the first partition that suits it as it is, else for the one with the most memory.

    Some partition has to take what it declared. `cut_after_s` is how long an earlier attempt ran in vain.
    """
    time_s = _time_s(step, features, model, cut_after_s)
    estimate = None if step.need.mem is not None or step.self_sized_memory else model.estimate(features)
    virtual_bytes = estimate and estimate.virtual_bytes
    fitted = []
    for partition in partitions:
        if not _takes(partition, step.need):
            continue
        least, most = partition.bounds.least, partition.bounds.most
        memory_bytes = usable_bytes(partition)
        pool = most._replace(memory_bytes=memory_bytes)
        sizing = size_step(
            step, features, model, Situation(pool, 1.0, memory_bytes, waiting_siblings, (), miss_bytes)
        )
        grant = sizing.grant
        if partition.counts_address_space and virtual_bytes:
            grant = grant._replace(memory_bytes=max(grant.memory_bytes, min(virtual_bytes, memory_bytes)))
        wanted = grant._replace(disk_bytes=grant.disk_bytes if step.need.disk else 0, named=EMPTY)
        need = wanted.combine(least, max)
        sizing = sizing._replace(
            grant=grant._replace(millicpus=need.millicpus, memory_bytes=need.memory_bytes)
        )
        placement = Placement(sizing, need, time_s and min(time_s, partition.lifetime_s))
        capped = need.memory_bytes == memory_bytes and not (
            sizing.is_trial or (step.self_sized_memory and step.need.mem is None and not miss_bytes)
        )
        if need == wanted and placement.time_s == time_s and not capped:
            return placement._replace(is_whole=True)
        fitted.append(placement)
    return max(fitted, key=lambda placement: (placement.need.memory_bytes, placement.time_s or 0))


def usable_bytes(partition: Partition) -> int:
    """Returns the most memory that jobfit itself would grant a step there."""
    most_bytes, fixed = partition.bounds.most.memory_bytes, partition.fixed
    return min(most_bytes, memory_for_steps(fixed)) if fixed else most_bytes


def ceiling_bytes(need: Need, partitions: Sequence[Partition]) -> int | None:
    return max((usable_bytes(partition) for partition in partitions if _takes(partition, need)), default=None)


def _time_s(step: Step, features: Features, model: KindModel, cut_after_s: float) -> float | None:
    limit_s = step.need.time_s
    if limit_s and not step.rerun:
        return limit_s  # it has one chance, so an estimate will not do
    estimate = model.estimate(features)
    longest_s = estimate.longest_s if estimate and not estimate.evidence.unseen else None
    if longest_s is None and limit_s:
        return limit_s
    if cut_after_s:
        longest_s = max(longest_s or 0, _AFTER_A_CUT * cut_after_s)
    return min(longest_s, limit_s) if longest_s and limit_s else longest_s


def _declared(need: Need) -> dict[str, Any]:
    """Returns the plain amounts that were declared, under the names of the fields of `Resources`."""
    millicpus = None if need.cpus is None else to_millicpus(need.cpus)
    amounts = {
        "millicpus": millicpus,
        "memory_bytes": need.mem,
        "disk_bytes": need.disk,
        "gpus": need.cards,
    }
    return {name: amount for name, amount in amounts.items() if isinstance(amount, int)}


def _takes(partition: Partition, need: Need) -> bool:
    least, most = partition.bounds.least.amounts(), partition.bounds.most.amounts()
    in_bounds = all(least[name] <= amount <= most[name] for name, amount in _declared(need).items())
    return in_bounds and (need.time_s or 0) <= partition.lifetime_s


def _describe(partition: Partition) -> str:
    least = partition.bounds.least.describe()
    return (
        f"partition {partition.name} takes {f'at least {least} and ' if least else ''}at most "
        f"{partition.bounds.most.describe()} for {format_duration(partition.lifetime_s)}"
    )
