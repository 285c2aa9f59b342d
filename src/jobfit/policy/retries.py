"""Whether a step that did not succeed runs again."""

from typing import Literal

from jobfit.model.plan import Step

MAX_RESTARTS = 4


def second_chance(
    step: Step, another_run_may_help: bool, restarts_used: int, retries_used: int
) -> Literal["restart", "retry"] | None:
    """Returns how a step runs again, if it does: jobfit restarts it after a lack of memory or a lost node,
    and the user's `retries` cover the rest.
    """
    if another_run_may_help and step.rerun and restarts_used < MAX_RESTARTS:
        return "restart"
    return "retry" if retries_used < step.retries else None


def continues_its_work(step: Step) -> bool:
    """Tells whether the step is written to go on from whatever an earlier attempt left."""
    return step.keep_partial or bool(step.need.checkpoint)
