"""The worker's own log. It notes what is unusual, not every job."""

from __future__ import annotations

import logging
from logging.handlers import RotatingFileHandler

from jobfit.state.layout import Layout

_FILE_BYTES = 1 << 20
_OLDER_FILES = 2


def start_logging(layout: Layout, to_terminal: bool) -> None:
    logging.raiseExceptions = False  # a full disk or a closed terminal must not stop the worker
    file = RotatingFileHandler(
        layout.own("worker.log"),
        maxBytes=_FILE_BYTES,
        backupCount=_OLDER_FILES,
        errors="backslashreplace",
        delay=True,
    )
    file.setFormatter(logging.Formatter("%(asctime)s [%(process)d] %(message)s"))
    handlers: list[logging.Handler] = [file, logging.StreamHandler()] if to_terminal else [file]
    logging.basicConfig(level=logging.INFO, format="jobfit: %(message)s", handlers=handlers)
