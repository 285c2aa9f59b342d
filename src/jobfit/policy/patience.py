"""For how long suspended steps wait for one that runs.

A suspension is a bet that those left running will finish. One of them may instead idle for ever, or wait for
the very step that is suspended, and one that spins cannot be told from one that computes. So a step is
judged by how long it has gone without a sign of progress, against the work that is at stake.
"""

from typing import Literal, NamedTuple

Outlook = Literal["advancing", "stalled", "lost"]
"""`stalled`: no room is kept for it, but its memory is still waited for. `lost`: not even that."""

STALLED_S = 5.0
_TIMES_THE_STAKE, _TIMES_ITS_GROWTH = 2, 4
_LESS_EACH_TIME = 4
_AT_ONCE_S = 0.25
_LEAST_IDLE_S, _MOST_IDLE_S = 30.0, 600.0
_AHEAD_S, _MOST_BUSY_S = 3600.0, 24 * 3600.0


class Signs(NamedTuple):
    idle_s: float
    awaited_s: float
    """This is for how long others have been suspended since its memory last reached a new height."""
    grew_for_s: float = 0.0
    """This is for how long it had run by then."""
    stalls: int = 0
    """This is how often it has stalled, idle, while others were suspended."""
    is_ahead: bool = False
    """It has held as much as any step that is suspended. One that spins until its turn rarely has."""
    is_due_to_end: bool = False
    """It is still within the time that its kind has been seen to take."""


def outlook(signs: Signs, stake_s: float) -> Outlook:
    """Judges a step's progress. `stake_s` is the longest that a step had run when it was suspended."""
    # Giving up its memory may cost a job, so that takes far longer than giving up its room to grow.
    idle_limit_s = min(max(_LEAST_IDLE_S, stake_s), _MOST_IDLE_S)
    is_lost = min(signs.idle_s, signs.awaited_s) >= idle_limit_s or signs.awaited_s >= _MOST_BUSY_S
    if is_lost and not signs.is_due_to_end:
        return "lost"
    # One that stalls again and again depends on those that are suspended for it, as through a pipe.
    share = _LESS_EACH_TIME**-signs.stalls
    if signs.idle_s >= share * STALLED_S + _AT_ONCE_S:
        return "stalled"
    least_s = _AHEAD_S if signs.is_ahead else STALLED_S
    limit_s = share * max(least_s, _TIMES_THE_STAKE * stake_s, _TIMES_ITS_GROWTH * signs.grew_for_s)
    return "stalled" if signs.awaited_s + _AT_ONCE_S >= limit_s else "advancing"
