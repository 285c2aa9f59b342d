"""How a step earns more threads than it has been seen to use.

A step is told to start as many threads as it is granted CPUs, so its use alone could never rise. It is
therefore also told of CPUs that nothing else would use. Those are not reserved for it. If it keeps them busy,
its learned grant follows. If it does not, it is told of no more than it has used.
"""

from typing import NamedTuple

from jobfit.model.plan import Step
from jobfit.policy.learning.estimator import Estimate
from jobfit.policy.sizing import Sizing

_WORTH_NEW_IMPORTS_S = 10.0


class Company(NamedTuple):
    """What a step that is about to start shares the pool with."""

    pool_cpus: int
    free_cpus: int
    free_memory_bytes: int
    other_lanes: int
    waiting_siblings: int
    """The count includes this step, and may be capped."""
    running_siblings: int
    most_at_once: int | None
    calls: int
    """For a call from an Executor, this is how many were submitted together. Otherwise it is 0."""


def may_earn_threads(step: Step, estimate: Estimate | None, is_call: bool) -> bool:
    """Tells whether spare CPUs are offered. An Executor's first call is usually the first of many."""
    if step.need.cpus is not None or step.need.tasks or step.need.ranks > 1 or step.self_sized_cpus:
        return False
    return estimate.useful_threads != 1 if estimate else not is_call


def with_spare_threads(sizing: Sizing, estimate: Estimate | None, company: Company) -> Sizing:
    """Returns the sizing with the step's share of the free CPUs as its threads, if that is more."""
    fitting = company.free_memory_bytes // max(1, sizing.reserved_bytes or sizing.grant.memory_bytes)
    starting = max(1, min(company.waiting_siblings, fitting))
    if company.calls and (sizing.expected_s or 0) < _WORTH_NEW_IMPORTS_S:
        # Another number of threads needs another warm process, so short calls keep the number steady.
        starting = max(company.waiting_siblings, company.calls)
    starting = min(starting, company.most_at_once or starting)
    spare = min(
        company.free_cpus // (starting + company.other_lanes),
        company.pool_cpus // (starting + company.running_siblings),
        (estimate and estimate.useful_threads) or company.pool_cpus,
    )
    return sizing._replace(threads=max(sizing.threads, spare))
