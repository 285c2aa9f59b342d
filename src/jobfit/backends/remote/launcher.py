"""What the launchers for clusters share: calls in the background, and when to read the records again."""

import logging
from typing import Any, ClassVar

from jobfit.backends.remote.pace import Pace
from jobfit.backends.service import Context, Service
from jobfit.settings.clusters import ClusterSettings
from jobfit.system.background import BackgroundCall

log = logging.getLogger(__name__)


class RemoteLauncher(Service):
    """A launcher for a cluster. It reads records often after a change, and less often as nothing changes."""

    shortest_gap_s: ClassVar[float]
    longest_gap_s: ClassVar[float]
    reading_share: ClassVar[float]
    """Reading takes at most this share of the time."""

    def __init__(self, context: Context, name: str) -> None:
        super().__init__(context)
        self._name = name
        self._unconfigured = ClusterSettings(name, scheduler="")
        self._pace = Pace(self._unconfigured.poll_s)
        self._calls: list[BackgroundCall[Any]] = []
        self._is_stale = True
        self._trouble: str | None = None
        self._read_at = self._changed_at = 0.0
        self._progress = (0, 0)

    def watch(self, now: float) -> None:
        for call in self._calls:
            call.look()

    def _new_call(self) -> BackgroundCall[Any]:
        self._calls.append(BackgroundCall(self.context.events))
        return self._calls[-1]

    def _note_progress(self, now: float, open_count: int, waiting_count: int) -> bool:
        """Returns whether either count has changed."""
        if changed := (open_count, waiting_count) != self._progress:
            self._progress, self._changed_at = (open_count, waiting_count), now
            self._read_at = min(self._read_at, now + self.shortest_gap_s)
        return changed

    def _note_reading(self, now: float, took_s: float) -> None:
        gap_s = min(max((now - self._changed_at) / 10, self.shortest_gap_s), self.longest_gap_s)
        self._read_at = now + max(gap_s, took_s / self.reading_share)

    def _note_trouble(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            log.warning("%s: %s", self._name, trouble)
        self._trouble = trouble
