"""`jobfit.Executor`"""

from __future__ import annotations

import concurrent.futures
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, ParamSpec, TypeVar

from jobfit.api.calls import FunctionCall, described, name_of, outcome_of, submit_calls
from jobfit.api.session import Path, Session, submission_of, tell
from jobfit.api.watcher import Future, Watcher
from jobfit.model.errors import InputError

T = TypeVar("T")
P = ParamSpec("P")

# With these, a job would not be one call of the function with the given arguments.
_NOT_FOR_CALLS = (
    *("shell", "commands", "protocol", "call", "barrier", "samples", "files", "lines", "null", "job_list"),
    *("sweep", "only", "until", "unique", "wait", "dry_run"),
)
_MOST_AT_ONCE = 1000


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. The keywords are the long options of `jobfit submit`.

    `max_workers`, like `max_running`, limits how many of its jobs run at once. By default all that fit do.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        state_dir: Path | None = None,
        config: Path | None = None,
        **options: Any,
    ) -> None:
        for name in (name for name in options if name.removesuffix("_") in _NOT_FOR_CALLS and options[name]):
            raise InputError(f"an Executor runs functions, so it takes no {name}. Use jobfit.Queue for that.")
        if options.keys() & {"initializer", "initargs", "mp_context", "max_tasks_per_child"}:
            raise InputError("each call has a process of its own, so set it up inside the function.")
        if max_workers is not None:
            if max_workers < 1:
                raise InputError(f"max_workers must be at least 1, not {max_workers}.")
            options["max_running"] = max_workers
        self._session = Session(state_dir, config)
        submission, mode = submission_of(self._session.caller(), options)
        # Each submit is a batch of its own, and only a group holds across batches.
        if submission.max_running and not submission.group:
            options |= {
                "max_running": None,
                "group": f"executor-{os.urandom(4).hex()}={submission.max_running}",
            }
        self._options, self._is_quiet = options, mode.quiet
        self._max_workers = submission.max_running or _MOST_AT_ONCE  # dask submits this many at a time.
        self._watcher = Watcher(self._session, outcome_of, not mode.no_worker)
        self._told: set[str] = set()
        self._lock = threading.Lock()
        self._is_shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queues one call, and returns its future once the job is safely stored."""
        return self._submit(fn, name_of(fn), described(fn, [(args, kwargs)]))[0]

    def submit_all(self, fn: Callable[..., T], /, *iterables: Iterable[Any]) -> list[Future[T]]:
        """Queues one batch as `map` does, and returns its futures."""
        return self._submit(
            fn, name_of(fn), described(fn, ((args, {}) for args in zip(*iterables, strict=False)))
        )

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Queues one batch, with a job for every `chunksize` calls, and yields the values in order.

        If the loop over them ends early, the jobs that have not started are cancelled.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1.")
        if chunksize == 1:
            return self._in_order(deque(self.submit_all(fn, *iterables)), deadline)

        def run_chunk(chunk: Sequence[Sequence[Any]]) -> list[T]:
            return [fn(*args) for args in chunk]

        rows = list(zip(*iterables, strict=False))
        chunks = (rows[start : start + chunksize] for start in range(0, len(rows), chunksize))
        calls = [FunctionCall([chunk], {}, {"calls": str(len(chunk))}) for chunk in chunks]
        futures = self._submit(run_chunk, f"{name_of(fn)}.chunk", calls)
        values = self._in_order(deque(futures), deadline)
        return chain.from_iterable(values)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. Without `wait` the jobs go on, even after this program has ended."""
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            self._watcher.cancel(self._watcher.pending(), only_queued=True)
        if wait:
            self._watcher.join()

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        """Waits for the jobs. Ctrl-C kills them, as it does those of `jobfit run-local`."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
        finally:
            if KeyboardInterrupt in (kind, sys.exc_info()[0]):
                self.shutdown(wait=False)
                self._watcher.cancel(self._watcher.pending())

    def _submit(
        self, function: Callable[..., T], name: str, calls: Sequence[FunctionCall]
    ) -> list[Future[T]]:
        if not callable(function):
            raise TypeError(f"{function!r} is not a function. To run a command, use jobfit.Queue.")
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not calls:
                return []
            submitted = submit_calls(self._session, function, name, calls, self._options)
            for notice in () if self._is_quiet else set(submitted.notices) - self._told:
                self._told.add(notice)
                tell(notice)
            return self._watcher.watch(submitted.ids)

    def _in_order(self, futures: deque[Future[T]], deadline: float | None) -> Iterator[T]:
        try:
            while futures:
                value = futures[0].result(None if deadline is None else deadline - time.monotonic())
                futures.popleft()
                yield value
        finally:
            if not sys.is_finalizing():  # Jobs outlive a program that simply ends.
                self._watcher.cancel(futures, only_queued=True)
