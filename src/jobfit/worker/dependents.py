"""Queues finished jobs again, and has the jobs after them checked, so that no result mixes old with new."""

from collections.abc import Iterable

from jobfit.formats.records import kill_attempt
from jobfit.hosts.ownership import take
from jobfit.model.states import SUCCEEDED
from jobfit.queue.attempts import jobs_in_flight
from jobfit.queue.batches import forget_children
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob, get_job
from jobfit.queue.lifecycle import recheck, take_back
from jobfit.queue.order.links import dependents_of, links_from


def run_again(store: Store, job: StoredJob, step: int) -> bool:
    """Queues a job that has succeeded again, from this step. Returns False if another host has it."""
    if not _reopen(store, job, step):
        return False
    recheck(store, get_job(store, job.id), step)
    return True


def fail_finished(store: Store, job: StoredJob, step: int, back_to: int, why: str) -> bool:
    """Fails a step of a job that has succeeded, or runs it again if it has a retry left.

    It goes on from the step `back_to`, now or when it is resumed. Returns False if another host has the job.
    """
    if not _reopen(store, job, back_to):
        return False
    if take_back(store, get_job(store, job.id), step, back_to, why):
        recheck_dependents(store, [job.id])
    return True


def recheck_dependents(store: Store, job_ids: Iterable[int]) -> list[StoredJob]:
    """Has each protocol's job after these checked again when it is ready. Returns them all, as they were."""
    dependents = dependents_of(store, job_ids)
    for job in dependents:
        if (job.step or job.in_flight) and _make_own(store, job):
            recheck(store, get_job(store, job.id), len(job.steps))
    return dependents


def stop_readers(store: Store, job_id: int) -> None:
    """Restarts the running steps that read this job's files, which it is about to make again."""
    for gate in links_from(store, job_id):
        for reader in (get_job(store, each) for each in jobs_in_flight(store, gate.first_job, gate.last_job)):
            if not reader.owner:
                recheck(store, reader, reader.step)
                record = store.layout.record(reader.id, reader.serial)
                kill_attempt(record, "withdrawn", store.layout.host_name)


def _reopen(store: Store, job: StoredJob, step: int) -> bool:
    """Readies a job that has succeeded to run from this step again. Returns False if it cannot."""
    if job.state not in SUCCEEDED or job.replaced_by or not _make_own(store, job):
        return False
    forget_children(store, job.id, step)
    return True


def _make_own(store: Store, job: StoredJob) -> bool:
    """Tells whether this host may change the job, and takes it over from another host if need be."""
    is_own = not job.owner and (job.in_flight or job.ended_at is None)
    return is_own or not store.layout.is_shared or (not job.in_flight and take(store, job))
