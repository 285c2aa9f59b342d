"""Shares work that only reads with a fork of this process, so that it takes about half the time."""

import contextlib
import gc
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_halves(items: Sequence[T], here: Callable[[T], R], in_fork: Callable[[T], R]) -> list[R]:
    """Returns each item's result. Whatever the fork does not deliver, for any cause, is done `here`."""
    if threading.active_count() > 1:  # A fork would inherit the locks that other threads hold.
        return list(map(here, items))
    middle, (reading, writing) = len(items) // 2, os.pipe()
    with open(reading, "rb") as results:
        with open(writing, "wb") as line:
            try:
                pid = os.fork()
            except OSError:
                return list(map(here, items))
            if not pid:
                try:
                    gc.disable()  # Its parent's garbage may remove files when it is collected.
                    results.close()  # If its parent stops reading, its write must fail and not wait.
                    line.write(pickle.dumps(list(map(in_fork, items[middle:]))))
                    line.flush()
                finally:
                    os._exit(0)
        try:
            first, text = list(map(here, items[:middle])), results.read()
        finally:
            results.close()
            with contextlib.suppress(ChildProcessError):  # The caller may ignore SIGCHLD.
                os.waitpid(pid, 0)
    try:
        second: list[R] = pickle.loads(text)
    except (EOFError, pickle.UnpicklingError):
        second = list(map(here, items[middle:]))
    return first + second
