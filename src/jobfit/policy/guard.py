"""Which steps to stop when memory runs short.

A grant is a plan, not a limit: a step may use more for as long as there is room. When there isn't, only
steps that are over their grant are stopped, and as few as will do.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jobfit.model.units import MIB

_MOST_HEADROOM_BYTES = 512 * MIB
_HEADROOM_SHARE = 0.03
_EQUAL_WITHIN_SHARE = 0.02  # of the pool: a smaller difference is an accident of when they were sampled


class Watched(NamedTuple):
    key: int
    granted_bytes: int
    used_bytes: int
    may_rerun: bool
    started_at: float
    stopping: bool = False
    """It was already told to stop, so its memory is about to come back."""


def choose_victims(
    watched: Sequence[Watched], pool_bytes: int, pool_is_user_set: bool, available_bytes: int
) -> list[int]:
    """Returns the keys of the steps to stop now. `available_bytes` is what is really free."""
    staying = [step for step in watched if not step.stopping]
    suspects = [step for step in staying if step.used_bytes > step.granted_bytes]
    if not suspects:
        return []

    # A pool that shrank doesn't take back what was granted.
    allowed_bytes = max(pool_bytes, sum(step.granted_bytes for step in staying))
    over_pool_bytes = sum(step.used_bytes for step in staying) - allowed_bytes
    if len(staying) == 1:
        # There is no other step to protect and none to make room, so only the user's own limit ends it.
        return [staying[0].key] if pool_is_user_set and over_pool_bytes > 0 else []

    headroom_bytes = min(_MOST_HEADROOM_BYTES, int(pool_bytes * _HEADROOM_SHARE))
    returning_bytes = sum(step.used_bytes for step in watched if step.stopping)
    excess_bytes = max(over_pool_bytes, headroom_bytes - available_bytes - returning_bytes)
    victims = _fewest_that_free(excess_bytes, _in_order_of_blame(suspects, pool_bytes))
    if len(victims) == len(staying):
        victims.pop()  # it will then run alone, and is judged as such
    return [step.key for step in victims]


def _in_order_of_blame(suspects: list[Watched], pool_bytes: int) -> list[Watched]:
    """Puts first those that may run again, then the furthest over their grant, then the youngest."""
    grain_bytes = max(1, int(pool_bytes * _EQUAL_WITHIN_SHARE))
    furthest_bytes = max(step.used_bytes - step.granted_bytes for step in suspects)

    def rank(step: Watched) -> tuple[bool, int, float]:
        behind_bytes = furthest_bytes - (step.used_bytes - step.granted_bytes)
        return not step.may_rerun, behind_bytes // grain_bytes, -step.started_at

    return sorted(suspects, key=rank)


def _fewest_that_free(excess_bytes: int, suspects: list[Watched]) -> list[Watched]:
    victims = []
    for step in suspects:
        if excess_bytes <= 0:
            break
        victims.append(step)
        excess_bytes -= step.used_bytes
    # A large step chosen late can make the small ones before it unnecessary.
    for step in victims[::-1]:
        if excess_bytes + step.used_bytes <= 0:
            victims.remove(step)
            excess_bytes += step.used_bytes
    return victims
