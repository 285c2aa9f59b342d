"""Takes in the submissions that nodes leave in the inbox, in a process of its own since they can be slow."""

import os
import subprocess
import sys

from jobfit.backends.service import Context, Service
from jobfit.formats.layout import is_guest
from jobfit.hosts import inbox

_LOOK_S = 0.2
_AFTER_FAILURE_S = 10.0


class RelayService(Service):
    """Starts `operations.relay` when the inbox holds a submission. It looks only as turns happen anyway."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._process: subprocess.Popen[bytes] | None = None
        self._look_at = 0.0

    def watch(self, now: float) -> None:
        if self._process and (code := self._process.poll()) is not None:
            self._process, self._look_at = None, now + (_AFTER_FAILURE_S if code else 0)
        if self._process or now < self._look_at:
            return
        self._look_at = now + _LOOK_S
        layout = self.store.layout
        try:
            if inbox.has_notes(layout, inbox.SUBMIT):
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "jobfit.operations.relay"],
                    stdin=subprocess.DEVNULL,
                    cwd="/",
                    env={**os.environ, "JOBFIT_STATE_DIR": layout.root},
                    start_new_session=True,
                )
        except OSError:
            self._look_at = now + _AFTER_FAILURE_S

    def due_at(self, now: float) -> float | None:
        return now + _LOOK_S if self._process else None

    def close(self) -> None:
        """Waits for the process if this host's next worker may open the database on another machine."""
        if self._process and is_guest(self.store.layout.host):
            self._process.wait()

    def is_running(self) -> bool:
        return self._process is not None

    def has_made_a_round(self) -> bool:
        return self._process is None
