"""Tells users that a step's command has ended, and what the step still waits for."""

import time
from collections.abc import Callable
from itertools import islice

from jobfit.formats.records import LEFTOVERS_REMEDY, read_use
from jobfit.operations.targets import Target
from jobfit.queue.attempts import open_attempts
from jobfit.queue.db.store import Store

_INTERVAL_S = 2.0
_MOST_LOOKED_AT, _MOST_TOLD = 100, 3


def describe_leftovers(programs: str) -> str:
    return f"its command has ended, and it waits for what that left running ({programs}). {LEFTOVERS_REMEDY}"


class LeftoversWatch:
    """Tells a waiting user of programs that steps left running, once for each set of programs."""

    def __init__(self, store: Store, target: Target, tell: Callable[[str], None]) -> None:
        self._store = store
        self._target = target
        self._tell = tell
        self._looked_at = time.monotonic()
        self._told: set[str] = set()

    def check(self) -> None:
        if time.monotonic() < self._looked_at + _INTERVAL_S or len(self._told) >= _MOST_TOLD:
            return
        self._looked_at = time.monotonic()
        running = (each for each in open_attempts(self._store) if each.started_at)
        for attempt in islice((each for each in running if self._target.holds(each.job)), _MOST_LOOKED_AT):
            use = read_use(self._store.layout.record(attempt.job, attempt.serial))
            if use and use.leftovers and use.leftovers not in self._told:
                self._told.add(use.leftovers)
                self._tell(f"job {attempt.job}: {describe_leftovers(use.leftovers)}")
