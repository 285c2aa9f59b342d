"""Holds back the requests that a scheduler has refused for now. All other requests go on."""

from collections.abc import Iterable
from typing import NamedTuple

from jobfit.backends.remote.pace import Pace
from jobfit.schedulers.arrays import Size
from jobfit.schedulers.refusals import Refusal

_TRIES = 6
"""A refusal whose words are not known is final when it has come this many times in a row."""


class ArrayKey(NamedTuple):
    """What the steps of one array have in common."""

    environment: int
    size: Size
    limits: tuple[tuple[str, tuple[int, ...]], ...]
    """These are the submitter's resource limits, which Slurm copies from whatever calls sbatch."""


class _Hold(NamedTuple):
    words: str | None = None
    until: float = 0.0
    gap_s: float = 0.0
    most_tasks: int | None = None
    """This limits an array, once the scheduler has refused one as too large."""
    doubts: int = 0


class Holds:
    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._holds: dict[ArrayKey, _Hold] = {}
        self._lanes: dict[int, ArrayKey] = {}

    def room(self, lane: int, request: ArrayKey, now: float) -> int | None:
        """Returns how many such steps may be sent now, if that is limited. One finds out whether any may."""
        self._lanes.pop(lane, None)
        if not (hold := self._holds.get(request)):
            return None
        self._lanes[lane] = request
        if now < hold.until:
            return 0
        return 1 if hold.gap_s and not self.is_last_try(request) else hold.most_tasks

    def words_for(self, lane: int) -> str | None:
        return self._of_lane(lane).words

    def next_try(self, lanes: Iterable[int], now: float) -> float | None:
        return min((at for lane in lanes if (at := self._of_lane(lane).until) > now), default=None)

    def is_in_doubt(self, lanes: Iterable[int]) -> bool:
        return any(self._of_lane(lane).doubts for lane in lanes)

    def is_last_try(self, request: ArrayKey) -> bool:
        return self._holds.get(request, _Hold()).doubts + 1 >= _TRIES

    def note(self, request: ArrayKey, tasks: int, refusal: Refusal | None, now: float) -> None:
        hold = self._holds.pop(request, _Hold())
        if not refusal:
            if most := hold.most_tasks:
                self._holds[request] = _Hold(most_tasks=most + (most // 4 + 1) * (tasks >= most))
        elif refusal.fewer_tasks:
            self._holds[request] = _Hold(most_tasks=refusal.fewer_tasks)
        elif refusal.kind != "final":
            gap_s = self._pace.longer_gap(hold.gap_s)
            doubts = (hold.doubts + 1) * (refusal.kind == "unknown")
            words = f"{refusal}; jobfit will try again"
            self._holds[request] = _Hold(words, now + gap_s, gap_s, hold.most_tasks, doubts)

    def _of_lane(self, lane: int) -> _Hold:
        return self._holds.get(self._lanes[lane], _Hold()) if lane in self._lanes else _Hold()
