"""What wakes the worker: a descriptor, a signal, or another thread."""

import contextlib
import os
import selectors
from collections.abc import Callable


class Events:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        reader, self.wake_descriptor = os.pipe()
        os.set_blocking(self.wake_descriptor, False)
        self.watch(reader, lambda: os.read(reader, 4096))

    def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def unwatch(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)

    def wake(self) -> None:
        """Ends the worker's wait. Any thread may call it."""
        with contextlib.suppress(BlockingIOError):
            os.write(self.wake_descriptor, b"!")

    def wait(self, timeout_s: float) -> None:
        for key, _ in self._selector.select(max(0.0, timeout_s)):
            key.data()
