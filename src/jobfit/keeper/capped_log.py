"""A log that never grows past a cap, and keeps its end, which says why a step failed.

The step writes to a pipe, and the only writer of the file is a thread here. Cutting a file that the step
itself writes would lose or reorder lines, and could come gigabytes too late.
"""

import contextlib
import os
import select
import threading

_CUT_NOTICE = b"[jobfit: earlier output was dropped to keep this log under its cap]\n"
_BLOCK_BYTES = 1 << 16
_LARGEST_PIPE_BYTES = 1 << 20


class CappedLog:
    def __init__(self, file: int, cap_bytes: int) -> None:
        self._file = file
        self._cap_bytes = cap_bytes
        self._size = 0
        self._reader, self.writer = os.pipe()
        self._closing, self._close = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise OSError(0, str(error), "a thread for the log") from None

    def close(self) -> None:
        """Store what is left in the pipe. The caller closes the file and `writer`."""
        os.close(self._close)
        self._thread.join()
        os.close(self._closing)
        os.close(self._reader)

    def _copy(self) -> None:
        # The pipe's end may never come: a step can hand it to another program, as ssh does to its master.
        poll = select.poll()
        for descriptor in (self._reader, self._closing):
            poll.register(descriptor, select.POLLIN)
        left_bytes = _LARGEST_PIPE_BYTES
        while left_bytes > 0 and self._reader in (ready := dict(poll.poll())):
            block = os.read(self._reader, min(_BLOCK_BYTES, self._cap_bytes // 4))
            if not block:
                return
            left_bytes -= len(block) if self._closing in ready else 0
            with contextlib.suppress(OSError):  # on a full disk, the step must not be left waiting
                if self._size + len(block) > self._cap_bytes:
                    self._keep_last_half()
                self._size += os.pwrite(self._file, block, self._size)

    def _keep_last_half(self) -> None:
        source = self._size - self._cap_bytes // 2
        source += os.pread(self._file, min(_BLOCK_BYTES, self._cap_bytes // 4), source).find(b"\n") + 1
        size = os.pwrite(self._file, _CUT_NOTICE, 0)
        while block := os.pread(self._file, _BLOCK_BYTES, source):
            source += len(block)
            size += os.pwrite(self._file, block, size)
        os.ftruncate(self._file, size)
        self._size = size
