"""What to ask a scheduler for: what a step declared or taught, within the site's defaults and ceilings."""

import math
from typing import NamedTuple, TypeVar

from jobfit.backends.batch.cuts import cut_for
from jobfit.formats.codec import Undecodable
from jobfit.model.plan import Need, Step
from jobfit.model.resources import Resources
from jobfit.model.runs import Features
from jobfit.model.units import GIB, MIB, format_size
from jobfit.policy.cluster_sizing import Defaults, size_for_cluster
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.sizing import LEAST_THREADS, Sizing
from jobfit.queue.db.store import Store
from jobfit.queue.plans import load_environment
from jobfit.schedulers.arrays import Size
from jobfit.schedulers.routing import first_that_fits, holders, queues_for
from jobfit.schedulers.site import Site, as_it_applies
from jobfit.settings.clusters import ClusterSettings

N = TypeVar("N", int, float)

_SELF_SIZED_BYTES_PER_CPU = 2 * GIB  # a step that uses {MemoryMB} has to be told a number
_SETTING_UP_S = 600  # the scheduler's clock starts before the step's
_MEMORY_STEPS_PER_DOUBLING, _TIME_STEPS_PER_DOUBLING = 4, 2


class Miss(NamedTuple):
    """What proved too little for an earlier attempt of the step."""

    memory_bytes: int | None = None
    time_s: float | None = None


def site_for(store: Store, settings: ClusterSettings, known: Site, environment_id: int, need: Need) -> Site:
    """Returns the limits that hold for a stored job, whose submitter's variables may choose its queue."""
    try:
        return as_it_applies(known, settings, load_environment(store, environment_id), need.directives)
    except Undecodable:  # The job fails for that, when its attempt is opened.
        return Site()


def request_for(
    settings: ClusterSettings, site: Site, step: Step, features: Features, model: KindModel, miss: Miss
) -> tuple[Sizing, Size]:
    """Returns the step's grant, and what to ask the scheduler for. Memory of 0 is left to the scheduler."""
    need, queues = step.need, queues_for(settings, site, step.need)
    queues = holders(queues, need) or queues
    threads = settings.cpus or min(LEAST_THREADS, queues[0].max_cpus or 1)
    defaults = Defaults(
        threads if step.self_sized_cpus else settings.cpus or 1, settings.memory_bytes, settings.time_s
    )
    sizing = size_for_cluster(step, features, model, defaults, miss.memory_bytes)
    cpus = sizing.cpus * (need.tasks or 1)

    memory_bytes = sizing.memory_bytes or settings.memory_bytes
    if step.self_sized_memory and not memory_bytes:
        memory_bytes = _at_most(cpus * _SELF_SIZED_BYTES_PER_CPU, queues[0].max_memory_bytes)
    told_bytes = memory_bytes if step.self_sized_memory and not miss.memory_bytes else None
    is_ours = memory_bytes != need.mem
    if memory_bytes and need.mem is None and settings.limits_address_space:
        memory_bytes = max(memory_bytes, sizing.virtual_bytes or 0)

    # Margins are no reason to wait in a larger queue, so the queue is chosen before they are added.
    work_s = need.time_s or max(sizing.work_s or 0, 2 * (miss.time_s or 0)) or settings.time_s
    queue = first_that_fits(queues, cpus, memory_bytes or 0, 0 if need.checkpoint else work_s or 0)
    if memory_bytes and is_ours and sizing.memory_bytes and not step.self_sized_memory:
        memory_bytes = MIB * _coarse(memory_bytes / MIB, _MEMORY_STEPS_PER_DOUBLING)
    time_s = need.time_s or settings.time_s
    if need.checkpoint:
        time_s = time_s or queue.max_time_s
    elif need.time_s is None:
        after_miss_s = 0 if miss.time_s is None else 2 * miss.time_s + _SETTING_UP_S
        if longest_s := max(sizing.time_s or 0, after_miss_s):
            time_s = 60.0 * _coarse(longest_s / 60, _TIME_STEPS_PER_DOUBLING)
    size = Size(
        cpus=_at_most(cpus, queue.max_cpus),
        memory_bytes=memory_bytes and _at_most(memory_bytes, queue.max_memory_bytes),
        time_s=time_s and _at_most(time_s, queue.max_time_s),
        gpus=need.cards,
        nodes=need.nodes or 1,
        ranks=need.tasks,
        gpu_type=need.gpu_type if need.cards else None,
        queue=queue.name if need.queue or queue.name != settings.queue else None,
        account=need.account,
        directives=(*queue.directives, *need.directives),
    )
    cut = cut_for(site, size)
    if size.time_s and (need.time_s is None or need.checkpoint):
        size = size._replace(time_s=_at_most(size.time_s, cut.time_s))
    if size.memory_bytes and need.mem is None:
        size = size._replace(memory_bytes=_at_most(size.memory_bytes, cut.memory_bytes))
    grant = Resources(
        millicpus=1000 * size.cpus * size.nodes,
        memory_bytes=_at_most(told_bytes or size.memory_bytes or 0, size.memory_bytes),
        disk_bytes=sizing.disk_bytes or 0,
        gpus=size.gpus,
        named=need.resources,
    )
    if miss.memory_bytes:
        why = f"more than the {format_size(miss.memory_bytes)} that was too little"
    elif need.mem is not None:
        why = "declared"
    else:
        why = sizing.why
    threads = size.cpus // need.tasks if need.tasks else size.cpus * size.nodes
    return Sizing(grant, threads, None, wait_for_trial=False, provisional=False, why=why), size


def _at_most(amount: N, ceiling: N | None) -> N:
    return min(amount, ceiling or amount)


def _coarse(amount: float, steps_per_doubling: int) -> int:
    """Rounds up to one of a few values, so that steps with nearly the same need share an array."""
    whole = math.ceil(amount)
    step = max(1, (1 << whole.bit_length() - 1) // steps_per_doubling)
    return -(-whole // step) * step
