"""Runs work that may be slow or hang in a thread: looking at files, calling a scheduler, sending mail."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_idle_threads: list[SimpleQueue[ThreadedCall[Any]]] = []


class ThreadedCall(Generic[T]):
    """One call, which starts at once. Its thread is a daemon, so no process waits for it when it leaves."""

    def __init__(self, work: Callable[[], T], on_done: Callable[[], None] = lambda: None) -> None:
        self.began_at = time.monotonic()
        self.is_done, self.took_s = False, 0.0
        self._work, self._on_done = work, on_done
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()
        if _idle_threads:
            _idle_threads.pop().put(self)
            return
        try:
            threading.Thread(target=self._serve, daemon=True).start()
        except RuntimeError:  # The system allows no more threads.
            self._run()

    def wait(self, timeout_s: float) -> bool:
        """Returns whether it is done."""
        return self.is_done or self._unfinished.acquire(timeout=max(0.0, timeout_s))

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result

    def _run(self, inbox: SimpleQueue[ThreadedCall[Any]] | None = None) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._error = error
        if inbox:
            _idle_threads.append(inbox)  # This comes first, or the caller's next work would start a thread.
        self.took_s, self.is_done = time.monotonic() - self.began_at, True
        self._unfinished.release()
        self._on_done()

    def _serve(self) -> None:
        inbox: SimpleQueue[ThreadedCall[Any]] = SimpleQueue()
        self._run(inbox)
        while True:
            inbox.get()._run(inbox)
