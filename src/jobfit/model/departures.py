"""What is remembered of a scheduler's task that has stopped, or is no longer listed."""

from typing import NamedTuple


class Departure(NamedTuple):
    """It is stored, because the scheduler soon forgets why, and the next look may be another process's."""

    noticed_at: float
    confirmed: bool = False
    """The scheduler says that the task has ended, and does not merely fail to list it."""
    cause: str | None = None
    reason: str = ""
    """It is in the scheduler's own words."""
