"""Notices that jobfit was upgraded or removed under a running worker, and starts the new one."""

import os
import subprocess
import sys
import time
from typing import NoReturn

import jobfit
from jobfit.model.errors import UnavailableError
from jobfit.system.threads import ThreadedCall

_PATIENCE_S = 60.0


class Reinstalled(Exception):
    """The worker needs code that it has not loaded yet, and the files on disk are no longer its own."""


class Installation:
    def __init__(self) -> None:
        self._stamp = _stamp()
        self._trial: ThreadedCall[bool] | None = None
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        """Refuses an import after a reinstall, so that releases never mix. Python calls this hook."""
        if name.partition(".")[0] not in sys.stdlib_module_names and _stamp() != self._stamp:
            raise Reinstalled

    def has_been_replaced(self) -> bool:
        """Tells whether another jobfit was installed here, and works. Mere removal does not count."""
        if self._trial and self._trial.is_done:
            works, self._trial = self._trial.result(), None
            return works
        if not self._trial and _stamp() not in (None, self._stamp):
            self._trial = ThreadedCall(_works)
        return False


def start_again() -> NoReturn:
    """Replaces this process with a new worker under the same pid. Give up the worker's lock first."""
    deadline = time.monotonic() + _PATIENCE_S
    while not _works():
        if time.monotonic() > deadline:
            raise UnavailableError("jobfit was removed while the worker ran. Its running steps go on.")
        time.sleep(1)
    was_given_its_lock = sys.orig_argv[1:3] == ["-m", "jobfit.worker"]
    os.execv(sys.executable, sys.orig_argv[:3] if was_given_its_lock else sys.orig_argv)


def _stamp() -> tuple[int, int] | None:
    try:
        status = os.stat(jobfit.__file__)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _works() -> bool:
    try:
        return not subprocess.run(
            [sys.executable, "-m", "jobfit", "worker", "--help"], capture_output=True
        ).returncode
    except OSError:
        return False
