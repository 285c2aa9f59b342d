"""The worker as a job of its cluster: `python -m jobfit.worker.as_job STATE CONFIG CLUSTER TOKEN INDEX`.

It waits until the roster gives it the database. Halfway to its time limit it sends a successor, and it
leaves when that has started, when its own time is nearly up, or when there is nothing left to do.
"""

import contextlib
import logging
import os
import sys
import threading
import time

from jobfit.formats.layout import find_layout, worker_job_host
from jobfit.formats.rosters import Roster, Shift, WorkerCall, change_roster, read_roster
from jobfit.hosts import inbox
from jobfit.hosts.opening import open_store
from jobfit.hosts.requests import CONTROL
from jobfit.hosts.shifts import Shifts
from jobfit.model.errors import JobfitError, UnavailableError
from jobfit.queue.sharing.peers import Peer, known_peers
from jobfit.queue.worker_lock import Instructions, take_worker_lock
from jobfit.settings.config import load_config
from jobfit.system.caller import this_process
from jobfit.worker.logfile import start_logging
from jobfit.worker.loop import Worker

log = logging.getLogger(__name__)

_LOOK_S = 1.0
_WIND_DOWN_S = 300.0
_CALL_LASTS_S = 600.0  # By then it has been heard, unless its host's view is damaged or gone.


class Duty:
    def __init__(self, cluster: str, token: str) -> None:
        self._token, self._caller = token, this_process()
        self._layout, config = find_layout(self._caller), load_config(self._caller)
        self._shifts = Shifts(self._layout, config, cluster, self._caller.environment)
        self._poll_s = config.cluster(cluster).poll_s
        self._peers: dict[str, Peer] = {}
        self._worker: Worker | None = None
        self._is_over = threading.Event()

    def serve(self) -> None:
        # The first change always writes, so that no cache can hide this shift's own entry.
        change_roster(self._layout, lambda roster: roster._replace(asked_at=time.time()))
        while not self._is_mine((roster := change_roster(self._layout, self._report)).on_duty):
            if not self._is_mine(roster.successor):
                return
            time.sleep(_LOOK_S)
            self._shifts.check()
        self._layout.create()
        start_logging(self._layout, to_terminal=False)
        threading.Thread(target=self._watch_the_clock, daemon=True).start()
        while self._work():
            if not self._is_called_again() and self._leave_idle():
                return
        change_roster(self._layout, self._hand_over)

    def _hand_over(self, roster: Roster) -> Roster:
        return (
            roster._replace(on_duty=None, failures=0, trouble=None)
            if self._is_mine(roster.on_duty)
            else roster
        )

    def _is_mine(self, shift: Shift | None) -> bool:
        return bool(shift and shift.token == self._token)

    def _report(self, roster: Roster) -> Roster:
        if not (shift := roster.successor) or not self._is_mine(shift):
            return roster
        shift = shift._replace(began_at=shift.began_at or time.time(), reason="")
        if roster.on_duty:
            return roster._replace(successor=shift)
        return roster._replace(on_duty=shift, successor=None)

    def _work(self) -> bool:
        """Runs the worker, and returns whether it stopped for lack of work. It closes the database."""
        if self._is_over.is_set() or not self._is_mine(read_roster(self._layout).on_duty):
            return False
        if not (lock := take_worker_lock(self._layout)):
            raise UnavailableError(f"{self._layout.own('worker.lock')} is held by another worker.")
        with open_store(self._caller, is_worker=True) as store:
            self._worker = Worker(store, lock, "a-while", Instructions())
            is_idle = self._worker.run()
            self._peers, self._worker = known_peers(store), None
        return is_idle

    def _is_called_again(self) -> bool:
        """Waits one poll for more work, since a new job would first wait in the scheduler's queue."""
        deadline = time.monotonic() + self._poll_s
        while self._has_heard_all(read_roster(self._layout)):
            if time.monotonic() > deadline or self._is_over.wait(_LOOK_S / 4):
                return False
        return True

    def _has_heard_all(self, roster: Roster) -> bool:
        has_notes = bool(inbox.notes(self._layout, CONTROL))
        return not has_notes and all(_is_heard(c, self._peers.get(host)) for host, c in roster.calls.items())

    def _leave_idle(self) -> bool:
        """Goes off duty, and returns whether it did. It stays if a call for work has come in."""
        spare: Shift | None = None

        def leave(roster: Roster) -> Roster:
            nonlocal spare
            is_free = self._is_mine(roster.on_duty) and self._has_heard_all(roster)
            spare = roster.successor if is_free else None
            return Roster() if is_free else roster

        has_left = not self._is_mine(change_roster(self._layout, leave).on_duty)
        if spare:
            self._shifts.cancel(spare)
        return has_left

    def _watch_the_clock(self) -> None:
        send_at = 0.0
        while True:
            time.sleep(_LOOK_S)
            with contextlib.suppress(OSError, JobfitError):
                roster = read_roster(self._layout)
                if not (shift := roster.on_duty) or not self._is_mine(shift):
                    if self._worker:  # It was given up for lost, and another may have the database.
                        os._exit(1)
                    continue
                age_s = time.time() - (shift.began_at or 0)
                is_late = age_s >= shift.limit_s - min(_WIND_DOWN_S, shift.limit_s / 6)
                if is_late or (roster.successor and roster.successor.began_at):
                    self._is_over.set()
                    if self._worker:
                        self._worker.leave()
                elif age_s >= shift.limit_s / 2 and time.monotonic() >= send_at:
                    send_at = time.monotonic() + self._poll_s
                    self._find_successor()

    def _find_successor(self) -> None:
        try:
            self._shifts.check()
            self._shifts.send_successor(even_if_on_duty=True)
        except UnavailableError as error:
            log.warning("%s", error)


def _is_heard(call: WorkerCall, peer: Peer | None) -> bool:
    is_copied = peer and peer.birth == call.birth and peer.seen >= call.change
    return bool(is_copied) or time.time() - call.at > _CALL_LASTS_S


def main(state: str, config: str, cluster: str, token: str, _index: str) -> None:
    """Serves one shift. It exits with 0 or 1, since schedulers give some other codes a meaning."""
    os.environ.update(JOBFIT_STATE_DIR=state, JOBFIT_CONFIG=config, JOBFIT_HOST=worker_job_host(cluster))
    for name in ("JOBFIT_RECORD", "JOBFIT_QUEUE_HOST"):  # It may have been called for from inside a job.
        os.environ.pop(name, None)
    try:
        Duty(cluster, token).serve()
    except JobfitError as error:
        sys.exit(f"jobfit: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
