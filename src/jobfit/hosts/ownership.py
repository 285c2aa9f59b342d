"""Who runs a job, when several hosts share the state directory.

The records of a job, JOB.1, JOB.2 and so on, each have one winner and leave no gap, and every host meets them
in that order. To take a job over, a host wins its next record as `moved`; to kill it, as `killed`. The owner
can't start anything without meeting that record, however late it hears, so no job runs twice. Nothing here
rests on a clock, a lock or another host's pid, and a stale cache only makes a host lose a race.
"""

import time
from collections.abc import Iterable

from jobfit.formats.layout import is_allocation
from jobfit.formats.records import (
    Record,
    Start,
    Void,
    end_for_keeper,
    read_record,
    request_stop,
    silence_s,
    void_attempt,
)
from jobfit.model.errors import InputError
from jobfit.model.plan import LOCAL
from jobfit.model.states import SUCCEEDED
from jobfit.model.text import RESUMED
from jobfit.queue import lifecycle
from jobfit.queue.attempts import Intent, find_attempt
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection, StoredJob, find_job, get_job, save_work, select_jobs, set_serial
from jobfit.queue.lifecycle import begin_attempt, end_job, mark_started
from jobfit.queue.order import gates
from jobfit.queue.outcomes import change_owner, close_attempt
from jobfit.queue.sharing.peers import ALLOCATION_SILENCE_S, Peer, jobs_to_follow, known_peers, waiting_on

ALLOCATION_HAS_ENDED = "the allocation that it was submitted in has ended"
_MOST_PROBED = 100


def take(store: Store, job: StoredJob, host: str | None = None) -> bool:
    """Moves a job to this host, or to `host`. Returns False if an attempt runs, or the job has moved on."""
    layout, expected, host = store.layout, (job.state, job.step), host or store.layout.host
    while not void_attempt(layout.record(job.id, _next_serial(job)), "moved", host):
        passed = _next_serial(job)
        follow_records(store, job.id)
        job = get_job(store, job.id)
        if (job.state, job.step) != expected or _next_serial(job) == passed:
            return False
    _replay(store, job, Record(void=Void("moved", host, time.time())))
    return True


def void_remaining(store: Store, job: StoredJob) -> None:
    """Stops the job's running attempt, if any, and keeps it from starting again on any host."""
    serial = _next_serial(job)
    while not void_attempt(record := store.layout.record(job.id, serial), "killed", store.layout.host):
        found = read_record(record)
        if not (found and (found.exit or found.void)):
            request_stop(record, "killed")
        serial += 1


def follow_records(store: Store, job_id: int) -> None:
    """Brings a job up to date with records that its owner may not have read, or not have published."""
    while (job := find_job(store, job_id)) and (job.owner or not job.in_flight):
        record = read_record(store.layout.record(job.id, _next_serial(job)))
        if not (record and _replay(store, job, record)):
            return


def follow_peer(store: Store, peer: Peer) -> None:
    """Updates another host's jobs from their records, which may be ahead of what it has published."""
    ids = jobs_to_follow(store, peer)
    if peer.worker == "not-responding":  # it may have started some more after it last published
        ids += waiting_on(store, peer, Selection(), _MOST_PROBED)
    for job_id in ids:
        if peer.is_over:
            _end_if_abandoned(store, get_job(store, job_id), peer.presence.has_ended)
        follow_records(store, job_id)


def _end_if_abandoned(store: Store, job: StoredJob, has_ended: bool) -> None:
    """Ends the record of an attempt whose allocation is gone, and so can never report it."""
    found = read_record(path := store.layout.record(job.id, _next_serial(job)))
    is_open = found and found.start and found.start.local and not (found.exit or found.void)
    if is_open and (has_ended or silence_s(path) > ALLOCATION_SILENCE_S):
        request_stop(path, "terminated")  # If it was only suspended, this ends it when it wakes.
        end_for_keeper(path)
    elif (
        not found and (attempt := find_attempt(store, job.id, _next_serial(job))) and attempt.cluster == LOCAL
    ):
        void_attempt(path, "withdrawn", store.layout.host)


def left_in_allocations(store: Store, selection: Selection) -> list[StoredJob]:
    """Returns the jobs that wait in an allocation whose worker is away."""
    left = (peer.name for peer in known_peers(store).values() if peer.is_away and is_allocation(peer.name))
    waiting = selection._replace(states=("waiting",))
    return [
        job for host in left for job in select_jobs(store, waiting._replace(owner=host)) if not job.in_flight
    ]


def _next_serial(job: StoredJob) -> int:
    """Returns the number of the job's first attempt whose end is not known."""
    return job.serial + (not job.in_flight)


def _replay(store: Store, job: StoredJob, record: Record) -> bool:
    """Applies a record to the job, and returns whether the job is now past that attempt."""
    serial = _next_serial(job)
    if record.void and not job.in_flight:
        set_serial(store, job.id, serial)
        if record.void.cause == "moved":
            change_owner(store, job, record.void.host, serial)
        elif record.void.cause == "killed" and job.state in ("waiting", "held", "blocked"):
            end_job(store, job, "killed", at=record.void.at)
        return True
    if record.start:
        if not (job.in_flight or _begin(store, job, record.start)):
            return False
        if job.state == "waiting" or not job.in_flight:
            mark_started(store, job.id, serial, record.start)
    if not (record.void or record.exit):
        return False
    peer = known_peers(store).get(job.owner or "")
    pool = peer.presence.pool if peer and record.start and record.start.local else None
    close_attempt(store, job.id, serial, record, pool["memory_bytes"] if pool else None)
    return _next_serial(get_job(store, job.id)) > serial


def _begin(store: Store, job: StoredJob, start: Start) -> bool:
    """Adds an attempt that its owner has not published, perhaps at an earlier step after a resume."""
    if not job.owner or start.step_index > min(job.step, len(job.steps) - 1):
        return False
    cluster = job.steps[start.step_index].cluster_in(get_batch(store, job.batch).cluster)
    intent = Intent(start.backend, cluster, start.granted)
    begin_attempt(store, job._replace(step=start.step_index), intent)
    return True


def mark_replaced(store: Store, job_ids: Iterable[int], batch_id: int) -> None:
    """Gives the jobs' workspaces to a new batch, once no other host can resume them."""
    job_ids = list(job_ids)
    for job in (get_job(store, job_id) for job_id in job_ids) if store.layout.is_shared else ():
        if (job.owner or job.state not in SUCCEEDED) and not take(store, job):
            raise InputError(
                f"another host has just resumed job {job.id}, and two jobs cannot share a workspace."
                " Wait for it, kill it, or choose another --out."
            )
    lifecycle.mark_replaced(store, job_ids, batch_id)


def revive(store: Store, job: StoredJob) -> bool:
    """Queues an ended job again on this host, with the plan, values and step that `job` now has.

    False if another host has resumed it first.
    """
    if store.layout.is_shared and not take(store, get_job(store, job.id)):
        return False
    gates.release_children(store, job.id, job.step)
    if job.plan.calls:
        job = job._replace(spec=job.spec._replace(values={**job.spec.values, RESUMED: f"{time.time():.1f}"}))
    save_work(store, job)
    lifecycle.requeue(store, job._replace(owner=None, retries_used=0, restarts_used=0))
    return True
