"""Kills jobs on a shared state directory, where any host may have taken a job over without our knowing."""

import time
from collections.abc import Sequence

from jobfit.backends.lookup import backend_for
from jobfit.hosts.ownership import follow_records, void_remaining
from jobfit.hosts.requests import request
from jobfit.model.errors import UnavailableError
from jobfit.model.ids import format_ids, ranges_of
from jobfit.model.states import ACTIVE
from jobfit.operations.catch_up import catch_up
from jobfit.operations.targets import Target
from jobfit.queue.attempts import Attempt, is_open, open_attempts_elsewhere
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import get_job, select_ids
from jobfit.queue.sharing.peers import known_peers
from jobfit.settings.config import Config

_MOST_QUEUED_VOIDED = 1000  # each costs a file, and the note reaches the owner before it gets to the rest
_CACHE_DELAY_S = 90.0  # NFS may hide a stop file, and then an exit record, for about this long


class KillElsewhere:
    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._config = config
        self._queued: list[Attempt] = []
        self._running: list[Attempt] = []

    def request(self, target: Target) -> int:
        """Asks every host to kill them, inside a transaction. Returns how many had not ended."""
        store, selection = self._store, target.selection
        elsewhere = [attempt for attempt in open_attempts_elsewhere(store) if target.holds(attempt.job)]
        self._queued = [attempt for attempt in elsewhere if not attempt.started_at]
        ids = {
            *(attempt.job for attempt in elsewhere),
            *select_ids(store, selection._replace(states=ACTIVE)),
            *select_ids(store, selection._replace(states=("waiting",)), _MOST_QUEUED_VOIDED),
        }
        for job_id in ids:
            follow_records(store, job_id)  # if it has changed hands, the note must go to its new owner
            void_remaining(store, get_job(store, job_id))
        count = request(store, "kill", selection)
        for job_id in ids:
            follow_records(store, job_id)
        self._running = [attempt for attempt in open_attempts_elsewhere(store) if attempt.job in ids]
        return count

    def finish(self) -> None:
        """Waits until the records say that the jobs on other hosts are gone."""
        self._cancel_queued()
        patience_s = self._config.kill_grace_s + _CACHE_DELAY_S
        deadline, pause_s = time.monotonic() + patience_s, 0.02
        while running := [attempt for attempt in self._running if is_open(self._store, attempt)]:
            if time.monotonic() > deadline:
                raise _no_answer(running)
            time.sleep(pause_s := min(pause_s * 1.3, 0.25))
            catch_up(self._store, self._config)

    def _cancel_queued(self) -> None:
        """Cancels the killed jobs that still wait in a scheduler, if their owner's worker is away."""
        store, peers = self._store, known_peers(self._store)
        ids: dict[tuple[str, int], set[str | None]] = {}
        for attempt in self._queued:
            job = get_job(store, attempt.job)
            if job.owner in peers and peers[job.owner].is_away and not is_open(store, attempt):
                key = (attempt.cluster, get_batch(store, job.batch).environment)
                ids.setdefault(key, set()).add(attempt.cluster_id)
        for (cluster, environment), cluster_ids in ids.items():
            backend_for(store, self._config, cluster).cancel(environment, cluster_ids)


def _no_answer(running: Sequence[Attempt]) -> UnavailableError:
    hosts = ", ".join(sorted({attempt.host or "another host" for attempt in running}))
    ids = format_ids(ranges_of(attempt.job for attempt in running), most=20)
    return UnavailableError(
        f"{hosts} has not confirmed the end of job {ids}, which may still run there. The request stands."
        " If that machine went down, any jobfit command on the host that owns the job settles it."
    )
