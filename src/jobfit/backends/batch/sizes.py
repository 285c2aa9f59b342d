"""What to ask a scheduler for: what a step declared or taught, within the site's defaults and ceilings."""

import math
from typing import NamedTuple, TypeVar

from jobfit.model.plan import Step
from jobfit.model.resources import Resources
from jobfit.model.runs import Features
from jobfit.model.units import GIB, MIB, format_size
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.sizing import Sizing, size_for_cluster
from jobfit.schedulers.arrays import Size
from jobfit.settings.clusters import ClusterSettings

N = TypeVar("N", int, float)

_SELF_SIZED_BYTES_PER_CPU = 2 * GIB  # a step that uses {MemoryMB} has to be told a number
_SETTING_UP_S = 600  # the scheduler's clock starts before the step's
_MEMORY_STEPS_PER_DOUBLING, _TIME_STEPS_PER_DOUBLING = 4, 2


class Miss(NamedTuple):
    """What proved too little for an earlier attempt of the step."""

    memory_bytes: int | None = None
    time_s: float | None = None


def request_for(
    settings: ClusterSettings, step: Step, features: Features, model: KindModel, miss: Miss
) -> tuple[Sizing, Size]:
    """The grant is what the step is told that it has. Its memory is 0 if that is left to the scheduler."""
    need = step.need
    sizing = size_for_cluster(step, features, model, miss.memory_bytes, settings.memory_bytes)
    cpus = sizing.cpus or settings.cpus or 1
    if need.cpus is None:
        cpus = _at_most(cpus, settings.max_cpus)

    memory_bytes = sizing.memory_bytes or settings.memory_bytes
    if step.self_sized_memory and not memory_bytes:
        memory_bytes = cpus * _SELF_SIZED_BYTES_PER_CPU
    told_bytes = memory_bytes if step.self_sized_memory and not miss.memory_bytes else None
    if memory_bytes and memory_bytes != need.mem:
        if settings.limits_address_space and need.mem is None:
            memory_bytes = max(memory_bytes, sizing.virtual_bytes or 0)
        if sizing.memory_bytes and not step.self_sized_memory:
            memory_bytes = MIB * _coarse(memory_bytes / MIB, _MEMORY_STEPS_PER_DOUBLING)
        memory_bytes = _at_most(memory_bytes, settings.max_memory_bytes)

    time_s = need.time_s
    after_miss_s = 0 if miss.time_s is None else 2 * miss.time_s + _SETTING_UP_S
    if time_s is None and (longest_s := max(sizing.time_s or 0, after_miss_s)):
        time_s = _at_most(60.0 * _coarse(longest_s / 60, _TIME_STEPS_PER_DOUBLING), settings.max_time_s)

    size = Size(cpus, memory_bytes, time_s or settings.time_s, need.cards, need.nodes or 1)
    granted_bytes = _at_most(told_bytes or memory_bytes or 0, memory_bytes)
    grant = Resources(
        millicpus=1000 * cpus * size.nodes,
        memory_bytes=granted_bytes,
        disk_bytes=sizing.disk_bytes or 0,
        gpus=size.gpus,
        named=need.resources,
    )
    if miss.memory_bytes:
        why = f"more than the {format_size(miss.memory_bytes)} that was too little"
    elif need.mem is not None:
        why = "declared"
    else:
        why = "learned, with a margin" if sizing.memory_bytes else "the cluster's default"
    return Sizing(grant, cpus * size.nodes, None, wait_for_trial=False, provisional=False, why=why), size


def _at_most(amount: N, ceiling: N | None) -> N:
    return min(amount, ceiling or amount)


def _coarse(amount: float, steps_per_doubling: int) -> int:
    """Rounds up to one of a few values, so that steps with nearly the same need share an array."""
    whole = math.ceil(amount)
    step = max(1, (1 << whole.bit_length() - 1) // steps_per_doubling)
    return -(-whole // step) * step
