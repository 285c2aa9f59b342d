"""What a step would like from a batch scheduler. Margins are wide, since a miss costs a long wait."""

import math
from typing import NamedTuple

from jobfit.model.plan import Step
from jobfit.model.runs import Features
from jobfit.model.units import GIB, MIB
from jobfit.policy.learning.estimator import Estimate, KindModel
from jobfit.policy.sizing import declared_bytes

USUAL_DEFAULT_BYTES = GIB
"""This is what a scheduler is taken to give a job that asks for no memory."""

_MEMORY_MARGIN = 1.25
_LEAST_MEMORY_BYTES = 256 * MIB  # The scheduler counts the keeper too.
_LEAST_VIRTUAL_BYTES = GIB
_TIME_MARGIN = 1.5
_EXTRA_TIME_S = 600.0  # This is for set-up lines, a cold file system and a slower node.
_REACH = 2
"""An estimate is followed to this many times the largest input seen, if the step's own is far beyond."""
_BUSY = 0.75


class Defaults(NamedTuple):
    cpus: int = 1
    memory_bytes: int | None = None
    time_s: float | None = None


class ClusterSizing(NamedTuple):
    """What a step should ask a scheduler for. None leaves the choice to the cluster's default."""

    cpus: int
    """These are for each MPI rank, if there are ranks."""
    memory_bytes: int | None
    virtual_bytes: int | None
    disk_bytes: int | None
    time_s: float | None
    work_s: float | None
    """This is the longest that it should run, without the room that `time_s` adds."""
    why: str
    """This is where a memory that was not declared comes from."""


def size_for_cluster(
    step: Step, features: Features, model: KindModel, defaults: Defaults, last_miss_bytes: int | None = None
) -> ClusterSizing:
    need, input_bytes = step.need, features.input_bytes
    estimate = _evidence(features, model, defaults)
    memory_bytes, why = None, "learned, with a margin"
    latest = next((run for run in reversed(model.runs) if not run.out_of_memory), None)
    if need.mem is not None:
        memory_bytes = declared_bytes(need.mem, input_bytes, 0)
    elif step.self_sized_memory:
        memory_bytes = estimate.given_memory_bytes or None
    elif latest and latest.used.memory_bytes is None:
        # Its work ran out of sight, so all that is known is what was enough.
        estimate, why = (
            estimate._replace(cpus=None, virtual_bytes=None),
            "as before, since it cannot be measured",
        )
        if latest.granted.memory_bytes > (defaults.memory_bytes or USUAL_DEFAULT_BYTES):
            memory_bytes = latest.granted.memory_bytes
    elif estimate.memory_bytes is not None:
        memory_bytes = max(int(estimate.memory_bytes * _MEMORY_MARGIN), _LEAST_MEMORY_BYTES)
    if last_miss_bytes is not None and (memory_bytes or 0) <= last_miss_bytes * _MEMORY_MARGIN:
        memory_bytes = 2 * last_miss_bytes

    virtual_bytes = estimate.virtual_bytes and max(
        int(estimate.virtual_bytes * _MEMORY_MARGIN), memory_bytes or 0, _LEAST_VIRTUAL_BYTES
    )
    work_s = estimate.longest_s and estimate.longest_s * _TIME_MARGIN
    return ClusterSizing(
        cpus=_cpus(step, estimate, defaults),
        memory_bytes=memory_bytes,
        virtual_bytes=virtual_bytes,
        disk_bytes=estimate.disk_bytes if need.disk is None else declared_bytes(need.disk, input_bytes, 0),
        time_s=None if work_s is None else work_s + _EXTRA_TIME_S,
        work_s=work_s,
        why=why if memory_bytes else "the cluster's default",
    )


def _evidence(features: Features, model: KindModel, defaults: Defaults) -> Estimate:
    """Returns the estimate to go by. Runs unlike this step only raise the defaults, as limits kill."""
    estimate = model.estimate(features) or Estimate()
    has_finished = any(not run.out_of_memory for run in model.runs)
    if estimate.evidence.is_new_input and has_finished:
        largest_bytes = max(run.input_bytes or 0 for run in model.runs)
        estimate = model.estimate(features._replace(input_bytes=_REACH * largest_bytes)) or estimate
    elif has_finished and estimate.evidence.unseen is None:
        return estimate
    is_large = (estimate.memory_bytes or 0) * _MEMORY_MARGIN > (defaults.memory_bytes or USUAL_DEFAULT_BYTES)
    is_long = (estimate.longest_s or 0) * _TIME_MARGIN > (defaults.time_s or math.inf)
    return Estimate(
        cpus=max(estimate.cpus or 0, defaults.cpus),
        memory_bytes=estimate.memory_bytes if is_large else None,
        virtual_bytes=estimate.virtual_bytes if is_large else None,
        disk_bytes=estimate.disk_bytes,
        longest_s=estimate.longest_s if is_long else None,
        given_memory_bytes=estimate.given_memory_bytes
        * (estimate.given_memory_bytes > (defaults.memory_bytes or 0)),
    )


def _cpus(step: Step, estimate: Estimate, defaults: Defaults) -> int:
    if step.need.cpus or step.need.tasks:
        return math.ceil(step.need.cpus or 1)
    if not step.self_sized_cpus:
        return math.ceil(estimate.cpus or defaults.cpus)
    # It uses the threads that it is told to, so one that kept them busy may have the usual number.
    given, busiest = math.ceil(estimate.given_millicpus / 1000 / step.need.ranks), estimate.busiest_cpus
    if not given or busiest is None or busiest >= _BUSY * given:
        return max(given, defaults.cpus)
    return min(given, math.ceil(2 * busiest) or 1)
