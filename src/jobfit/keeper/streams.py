"""The standard input, output and error of an attempt."""

from __future__ import annotations

import contextlib
import os

from jobfit.keeper import records
from jobfit.keeper.files import write_all
from jobfit.keeper.order import Order

_WRITE = os.O_CREAT | os.O_APPEND
_CUT_NOTICE = b"[jobfit: earlier output was dropped to keep this log under its cap]\n"


class Streams:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._logs: dict[str, int] = {}
        self.descriptors: list[int] = []

    def open(self) -> None:
        order = self._order
        self.descriptors.append(os.open(order.stdin or os.devnull, os.O_RDONLY))
        self.descriptors.append(self._open_output(order.stdout, records.STDOUT))
        if order.stderr and order.stderr == order.stdout:
            self.descriptors.append(os.dup(self.descriptors[1]))
        else:
            self.descriptors.append(self._open_output(order.stderr, records.STDERR))

    def enforce_cap(self) -> None:
        """Keep the end of a log, which says why a step failed. The user's own files are never cut."""
        cap_bytes = self._order.log_cap_bytes
        for descriptor in self._logs.values() if cap_bytes else ():
            size = os.fstat(descriptor).st_size
            if cap_bytes and size > cap_bytes:
                kept_bytes = min(cap_bytes // 2, 4 << 20)
                tail = os.pread(descriptor, kept_bytes, size - kept_bytes)
                with contextlib.suppress(OSError):
                    os.ftruncate(descriptor, 0)
                    write_all(descriptor, _CUT_NOTICE + (tail.partition(b"\n")[2] or tail))

    def close(self) -> None:
        self.enforce_cap()
        empty = [path for path, descriptor in self._logs.items() if not os.lseek(descriptor, 0, os.SEEK_END)]
        for descriptor in self.descriptors:
            os.close(descriptor)
        # A million quiet jobs must not use up a quota of files.
        for path in empty:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _open_output(self, path: str | None, log_suffix: str) -> int:
        if path is None:
            log = self._order.record + log_suffix
            self._logs[log] = os.open(log, _WRITE | os.O_RDWR, 0o600)
            return self._logs[log]
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, _WRITE | os.O_WRONLY | (0 if self._order.step_index else os.O_TRUNC), 0o666)
