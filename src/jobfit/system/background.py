"""Slow work that is kept off the worker's loop."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from jobfit.system.events import Events

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """One piece of work at a time. Its thread is a daemon: a worker never waits for a hung scheduler."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._future: Future[T] | None = None
        self.result: T | None = None
        """Set by `look`, and kept until `finish`, so that a turn that fails can be made again."""

    @property
    def is_busy(self) -> bool:
        return self._future is not None

    def start(self, work: Callable[[], T]) -> None:
        assert not self.is_busy
        self._future = future = Future[T]()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            self._events.wake()

        threading.Thread(target=run, daemon=True).start()

    def look(self) -> None:
        if self._future and self._future.done():
            self.result = self._future.result()

    def finish(self) -> T | None:
        result, self.result = self.result, None
        if result is not None:
            self._future = None
        return result
