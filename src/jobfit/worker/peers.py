"""Keeps the worker in touch with the other hosts on its state directory. On a local disk it does nothing."""

import contextlib
import time

from jobfit.backends.service import Context, Service
from jobfit.formats.layout import WORKER_JOB
from jobfit.model.errors import UnavailableError
from jobfit.queue.attempts import open_attempts_elsewhere
from jobfit.queue.lanes import ready_lanes
from jobfit.queue.order import gates
from jobfit.queue.sharing.peers import HEARTBEAT_S

_SHORTEST_INTERVAL_S = 0.5
_IDLE_SHARE = 20  # on a slow file system, look less often rather than hold up the steps
_LOCK_PATIENCE_S = 0.05


class PeerService(Service):
    """Exchanges changes with other hosts. It runs first, so their kills are obeyed before any start."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._due_at = 0.0 if self.store.layout.is_shared else None
        self._cost_s: float | None = None
        """How long this turn took to read the other hosts' changes, or None if it did not read them."""
        self._is_needed = False

    def collect(self, now: float) -> None:
        context = self.context
        if self._due_at is None and context.changed_elsewhere:
            self.store.notice_guests()
            self._due_at = 0.0 if self.store.layout.is_shared else None
        if self._due_at is None or (now < self._due_at and not context.changed_elsewhere):
            return
        from jobfit.hosts.sync import listen

        began = time.monotonic()
        if listen(self.store):
            context.changed_elsewhere = True
            context.heads.invalidate()
            context.models.refresh()
        # A worker's job is called back by a release, and costs too much to wait for one.
        is_called_back = self.store.layout.host.endswith(WORKER_JOB)
        self._is_needed = (
            gates.awaits_another_host(self.store, not is_called_back) or self._may_wait_for_room()
        )
        self._cost_s = time.monotonic() - began

    def act(self, now: float) -> None:
        if self._cost_s is None:
            return
        from jobfit.hosts.sync import publish

        began = time.monotonic()
        with contextlib.suppress(
            UnavailableError, OSError
        ):  # the loop reports a full disk, and this comes again
            publish(self.store, _LOCK_PATIENCE_S)
        cost_s, self._cost_s = self._cost_s + time.monotonic() - began, None
        self._due_at = time.monotonic() + min(max(_SHORTEST_INTERVAL_S, cost_s * _IDLE_SHARE), HEARTBEAT_S)

    def due_at(self, now: float) -> float | None:
        return self._due_at

    def has_work(self) -> bool:
        return self._is_needed

    def _may_wait_for_room(self) -> bool:
        """Tells whether a ready job may wait for its batch's `-j`, which counts other hosts' jobs too."""
        return any(ready_lanes(self.store)) and bool(open_attempts_elsewhere(self.store))
