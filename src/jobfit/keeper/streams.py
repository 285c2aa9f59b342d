"""The standard input, output and error of an attempt.

Making and removing two logs would be a tenth of a very short step's cost. So a log that stayed empty is kept
open as a spare for the keeper's next attempt. It gets that attempt's name at the first sample, or at the end
if something is in it.
"""

import contextlib
import os
import stat
from typing import NamedTuple

from jobfit.formats import records
from jobfit.formats.orders import Order
from jobfit.keeper.capped_log import CappedLog
from jobfit.keeper.launch import CannotStart

_WRITE = os.O_CREAT | os.O_APPEND | os.O_WRONLY
_UNNAMED = ".draft"


class Log(NamedTuple):
    descriptor: int
    path: str


def discard_spares(spares: dict[str, Log]) -> None:
    """A million quiet jobs must not use up a quota of files."""
    while spares:
        _, log = spares.popitem()
        os.close(log.descriptor)
        with contextlib.suppress(OSError):
            os.unlink(log.path)


class Streams:
    def __init__(self, order: Order, spares: dict[str, Log]) -> None:
        """`spares` are by suffix. They are taken from and added to, and the caller discards what is left."""
        self._spares = spares
        self._order = order
        self._logs: dict[str, Log] = {}
        self._capped: list[CappedLog] = []
        self.descriptors: list[int] = []

    def open(self) -> None:
        order = self._order
        for path in filter(None, (order.stdin, order.stdout, order.stderr)):
            if _is_pipe(path):  # opening it could block for ever
                raise CannotStart(f"{path} is a named pipe. Redirect to it in a shell line instead")
        if order.log_cap_bytes:
            discard_spares(self._spares)
        self.descriptors.append(os.open(order.stdin or os.devnull, os.O_RDONLY))
        self.descriptors.append(self._open_output(order.stdout, records.STDOUT))
        if order.stderr and order.stderr == order.stdout:
            self.descriptors.append(os.dup(self.descriptors[1]))
        else:
            self.descriptors.append(self._open_output(order.stderr, records.STDERR))

    def name_logs(self) -> None:
        for suffix, log in self._logs.items():
            if log.path.endswith(_UNNAMED):
                with contextlib.suppress(OSError):  # a full disk: the next sample tries again
                    self._logs[suffix] = _renamed(log, self._order.record + suffix)

    def removed_files(self) -> set[str]:
        """Returns the user's own output files that no longer have a name."""
        paths = (self._order.stdout, self._order.stderr)
        outputs = zip(paths, self.descriptors[1:], strict=True)
        return {path for path, descriptor in outputs if path and not os.fstat(descriptor).st_nlink}

    def close(self) -> None:
        """Only then are the logs complete. Calling it again is harmless."""
        for capped in self._capped:
            capped.close()
        descriptors = set(self.descriptors)
        for suffix, log in list(self._logs.items()):
            if os.lseek(log.descriptor, 0, os.SEEK_END):
                descriptors.add(log.descriptor)
            else:
                descriptors.discard(log.descriptor)
                self._spares[suffix] = self._logs.pop(suffix)
        self.name_logs()
        for descriptor in descriptors:
            os.close(descriptor)
        if self._order.log_cap_bytes:
            discard_spares(self._spares)  # they are not open for appending
        self._logs, self._capped, self.descriptors = {}, [], []

    def _open_output(self, path: str | None, log_suffix: str) -> int:
        """The user's own files have no cap."""
        if path is None:
            return self._open_log(log_suffix)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(
            path, _WRITE | (0 if self._order.step_index or self._order.goes_on else os.O_TRUNC), 0o666
        )

    def _open_log(self, suffix: str) -> int:
        if spare := self._spares.pop(suffix, None):
            try:
                log = spare if spare.path.endswith(_UNNAMED) else _renamed(spare, spare.path + _UNNAMED)
            except OSError:
                os.close(spare.descriptor)
            else:
                self._logs[suffix] = log
                return log.descriptor
        path, cap_bytes = self._order.record + suffix, self._order.log_cap_bytes
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR if cap_bytes else _WRITE, 0o600)
        self._logs[suffix] = Log(descriptor, path)
        if not cap_bytes:
            return descriptor

        self._capped.append(CappedLog(descriptor, cap_bytes))
        return self._capped[-1].writer


def _renamed(log: Log, path: str) -> Log:
    os.rename(log.path, path)
    return Log(log.descriptor, path)


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)
