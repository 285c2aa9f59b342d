"""The worker's own log. It notes what is unusual, not every job."""

import logging
import os
from logging.handlers import RotatingFileHandler

from jobfit.formats.layout import Layout
from jobfit.model.secrets import mask
from jobfit.model.text import printable

_FILE_BYTES = 1 << 20
_OLDER_FILES = 2


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """Escapes control characters, since a message may quote a job's name or a program's output."""
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return mask(super().format(record))


class _Log(RotatingFileHandler):
    def doRollover(self) -> None:
        """Starts a new file, and points standard output and error at it if they went to the old one."""
        followers = [number for number in (1, 2) if self._is_open_as(number)]
        super().doRollover()
        with open(self.baseFilename, "ab") as file:
            for number in followers:
                os.dup2(file.fileno(), number)

    def _is_open_as(self, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat(self.baseFilename))
        except OSError:
            return False


def start_logging(layout: Layout, to_terminal: bool) -> None:
    logging.raiseExceptions = False  # a full disk or a closed terminal must not stop the worker
    file = _Log(layout.own("worker.log"), "a", _FILE_BYTES, _OLDER_FILES, "utf-8", delay=True)
    file.setFormatter(_Formatter("%(asctime)s [%(process)d] %(message)s"))
    terminal = logging.StreamHandler()
    terminal.setFormatter(_Formatter("jobfit: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[file, terminal] if to_terminal else [file])
