"""Decides when starting a job must wait for the disk (see `recovery`).

At a calm pace every start does. In a burst, one wait covers the jobs of the next quarter of a second, which
bounds how many jobs a power cut can leave as `lost` without having run.
"""

from collections.abc import Sequence

from jobfit.backends.local.recovery import note_window
from jobfit.backends.service import Context
from jobfit.queue.jobs import StoredJob
from jobfit.queue.lanes import ready_ids

_COVERS_S = 0.25
_CALM_S = 0.5
_FEWEST_AHEAD, _MOST_AHEAD = 4, 1000


class Window:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._jobs: set[int] = set()
        self._noted_at = self._used_at = 0.0
        self._starts = 0

    def cover(self, started: Sequence[StoredJob], now: float) -> None:
        if not started:
            return
        self._used_at = now
        if any(job.id not in self._jobs for job in started):
            rate = self._starts / max(now - self._noted_at, 1e-3)
            ahead = min(int(rate * _COVERS_S), 4 * self._starts, _MOST_AHEAD)
            lanes = {job.lane for job in started} if ahead >= _FEWEST_AHEAD else set()
            upcoming = {
                i for lane in lanes for i in ready_ids(self._context.store, lane, ahead // len(lanes))
            }
            self._note(upcoming, now)
        self._starts += len(started)

    def close_if_calm(self, now: float) -> None:
        if self._jobs and now >= self._used_at + _CALM_S:
            self._note(set(), now)

    def due_at(self) -> float | None:
        return self._used_at + _CALM_S if self._jobs else None

    def undo(self) -> None:
        """Covers no job after a rollback, and makes sure that the window is stored again."""
        self._jobs = {0}

    def _note(self, jobs: set[int], now: float) -> None:
        if jobs != self._jobs:
            note_window(self._context.store, jobs)
        self._context.must_sync = True
        self._jobs, self._noted_at, self._starts = jobs, now, 0
