"""Shows a wait on a terminal: the `status` of its jobs, kept up to date, and then how they ended."""

import sys
import time
from collections.abc import Mapping

from jobfit.cli.display.redraw import LiveView
from jobfit.cli.display.screen import Line, Screen
from jobfit.cli.display.table import paragraphs
from jobfit.cli.status import header, overview
from jobfit.cli.wait.messages import Messages
from jobfit.model.states import State
from jobfit.model.units import format_duration
from jobfit.operations.inspect.overview import Observer
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.targets import Target
from jobfit.operations.wait.following import WaitResult

_QUIET_S = 0.4  # what ends sooner would only flicker


class Dashboard(Messages):
    def __init__(self, queue: OpenQueue, target: Target, ended_since: float | None) -> None:
        super().__init__(queue, target)
        self.screen = Screen(sys.stderr)
        self._observer = Observer(queue.store, queue.config, target, ended_since)
        self._began_at = time.monotonic()
        self._view = LiveView(self.screen, self._draw)
        self._view.due_at = self._began_at + _QUIET_S

    def update(self, counts: Mapping[State, int]) -> None:
        super().update(counts)
        self._view.refresh_if_due()

    def close(self) -> None:
        self._view.clear()

    def conclude(self, outcome: WaitResult) -> None:
        seen = self._observer.overview(most_running=0)
        if self._target.single_id or (outcome.exit_code and not seen.failed):
            super().conclude(outcome)
            return
        seen = seen._replace(summary={**seen.summary, "counts": outcome.counts})
        waited = format_duration(time.monotonic() - self._began_at)
        headline = header.headline(self.screen, seen.summary, None, f"; waited {waited}")
        self.screen.write(paragraphs(headline, overview.failures(self.screen, seen)))

    def _draw(self) -> list[Line]:
        seen = self._observer.overview(overview.MOST_RUNNING)
        return overview.overview(self.screen, seen, (self.screen.height or 24) - 2, for_waiting=True)
