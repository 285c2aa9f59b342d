"""Keeps a slow call off the worker's loop, and holds its result until a turn has stored it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from jobfit.system.events import Events
from jobfit.system.threads import ThreadedCall

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """Runs one call at a time in a thread, and wakes the loop when it is done."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._work: ThreadedCall[T] | None = None
        self.took_s = 0.0
        self.result: T | None = None
        """Set by `look`, and kept until `finish`, so that a turn that fails can be made again."""

    @property
    def is_busy(self) -> bool:
        return self._work is not None

    def start(self, call: Callable[[], T]) -> None:
        self._work = ThreadedCall(call, self._events.wake)

    def look(self) -> None:
        if self._work and self._work.is_done:
            self.result, self.took_s = self._work.result(), self._work.took_s

    def finish(self) -> T | None:
        result, self.result = self.result, None
        if result is not None:
            self._work = None
        return result
