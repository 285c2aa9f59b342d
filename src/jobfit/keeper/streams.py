"""The standard input, output and error of an attempt."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import TYPE_CHECKING

from jobfit.keeper import records
from jobfit.keeper.launch import CannotStart
from jobfit.keeper.order import Order

if TYPE_CHECKING:
    from jobfit.keeper.capped_log import CappedLog

_WRITE = os.O_CREAT | os.O_APPEND | os.O_WRONLY


class Streams:
    def __init__(self, order: Order, empty_logs: list[str]) -> None:
        """`empty_logs` are taken over under a new name, and added to. The caller removes what is left."""
        self._empty_logs = empty_logs
        self._order = order
        self._logs: dict[str, int] = {}
        self._capped: list[CappedLog] = []
        self.descriptors: list[int] = []

    def open(self) -> None:
        order = self._order
        for path in filter(None, (order.stdin, order.stdout, order.stderr)):
            if os.path.exists(path) and stat.S_ISFIFO(
                os.stat(path).st_mode
            ):  # opening it could block for ever
                raise CannotStart(f"{path} is a named pipe. Redirect to it in a shell line instead")
        self.descriptors.append(os.open(order.stdin or os.devnull, os.O_RDONLY))
        self.descriptors.append(self._open_output(order.stdout, records.STDOUT))
        if order.stderr and order.stderr == order.stdout:
            self.descriptors.append(os.dup(self.descriptors[1]))
        else:
            self.descriptors.append(self._open_output(order.stderr, records.STDERR))

    def close(self) -> None:
        """Only then are the logs complete. Calling it again is harmless."""
        for log in self._capped:
            log.close()
        empty = [path for path, descriptor in self._logs.items() if not os.lseek(descriptor, 0, os.SEEK_END)]
        for descriptor in {*self.descriptors, *self._logs.values()}:
            os.close(descriptor)
        self._logs, self._capped, self.descriptors = {}, [], []
        self._empty_logs += empty

    def _open_output(self, path: str | None, log_suffix: str) -> int:
        """The user's own files have no cap."""
        if path is None:
            return self._open_log(self._order.record + log_suffix)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, _WRITE | (0 if self._order.step_index else os.O_TRUNC), 0o666)

    def _open_log(self, path: str) -> int:
        cap_bytes = self._order.log_cap_bytes
        if self._empty_logs:  # making a file just after removing others is slow on ext4
            with contextlib.suppress(OSError):
                os.rename(self._empty_logs.pop(), path)
        self._logs[path] = os.open(path, os.O_CREAT | os.O_RDWR if cap_bytes else _WRITE, 0o600)
        if not cap_bytes:
            return self._logs[path]
        from jobfit.keeper.capped_log import CappedLog

        self._capped.append(CappedLog(self._logs[path], cap_bytes))
        return self._capped[-1].writer
