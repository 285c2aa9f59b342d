"""Turns signals into something that an event loop can wait for."""

import os
import select
import signal
from collections.abc import Iterable

NUDGE = signal.SIGURG
"""Tells a keeper to look at the files beside its record. Any other process ignores it."""
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
"""How systems and batch schedulers say that time is up."""


class SignalPipe:
    def __init__(self, signals: Iterable[int]) -> None:
        self.descriptor, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in signals:
            signal.signal(number, lambda *_: None)
        self._poll = select.poll()
        self._poll.register(self.descriptor, select.POLLIN)

    def wait(self, timeout_s: float) -> bytes:
        """The numbers of the signals that have arrived, or nothing after the timeout."""
        return os.read(self.descriptor, 256) if self._poll.poll(max(0.0, timeout_s) * 1000) else b""
