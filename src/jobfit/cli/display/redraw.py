"""Draws a view again and again, so seldom that it takes next to no CPU from the jobs."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from jobfit.cli.display.screen import Line, Screen, as_rich

if TYPE_CHECKING:
    from rich.live import Live

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 3.0
_SHARE_OF_A_CPU = 0.02


class LiveView:
    """Draws below the cursor, or on the whole screen, and leaves nothing behind."""

    def __init__(self, screen: Screen, draw: Callable[[], list[Line]], whole_screen: bool = False) -> None:
        self._screen = screen
        self._draw = draw
        self._whole_screen = whole_screen
        self._live: Live | None = None
        self.due_at = 0.0

    def refresh_if_due(self) -> None:
        if time.monotonic() < self.due_at:
            return
        began_s = time.process_time()
        is_first = self._live is None  # its imports say nothing of the next one's cost
        if self._is_in_foreground():
            self._show(self._draw())
        pause_s = 0.0 if is_first else (time.process_time() - began_s) / _SHARE_OF_A_CPU
        self.due_at = time.monotonic() + min(max(pause_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _show(self, lines: list[Line]) -> None:
        from rich.live import Live

        text = as_rich(lines)
        text.no_wrap, text.overflow = True, "crop"
        if self._live is None:
            self._live = Live(
                console=self._screen.console,
                screen=self._whole_screen,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            if not self._whole_screen:
                self._live.console.show_cursor()  # or Ctrl-Z and a kill would leave it hidden
        self._live.update(text, refresh=True)

    def _is_in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._screen.stream.fileno()) == os.getpgrp()
        except OSError:  # not this session's terminal, so no shell is using it
            return True
