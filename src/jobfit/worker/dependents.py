"""Running a job again reaches all that comes after it, so that no result mixes the old with the new."""

from collections.abc import Iterable

from jobfit.formats.records import nudge, request_stop, void_attempt
from jobfit.hosts.ownership import take
from jobfit.model.states import SUCCEEDED
from jobfit.queue.attempts import attempts_of, jobs_in_flight
from jobfit.queue.batches import forget_children
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Job, Selection, get_job, select_jobs
from jobfit.queue.lifecycle import recheck, take_back
from jobfit.queue.order import gates
from jobfit.queue.order.links import is_link, links_from
from jobfit.queue.secrets import shown_text


def run_again(store: Store, job: Job, step: int) -> bool:
    """For a job that has succeeded. Returns False if another host has it."""
    if job.state not in SUCCEEDED or job.replaced_by or not _make_own(store, job):
        return False
    forget_children(store, job.id, step)
    recheck(store, get_job(store, job.id), step)
    return True


def fail_finished(store: Store, job: Job, step: int, back_to: int, why: str) -> bool:
    """Fails a step of a job that has succeeded, or runs it again if it has a retry left.

    It goes on from the step `back_to`, now or when it is resumed. Returns False if another host has the job.
    """
    if job.state not in SUCCEEDED or job.replaced_by or not _make_own(store, job):
        return False
    forget_children(store, job.id, back_to)
    attempts = [attempt for attempt in attempts_of(store, job.id) if attempt.step == step]
    if attempts:
        store.execute(
            "UPDATE attempts SET outcome = 'failed', reason = 'exit', detail = ?"
            " WHERE job = ? AND serial = ?",
            (shown_text(store, job, why), job.id, attempts[-1].serial),
        )
    if attempts and sum(attempt.outcome == "failed" for attempt in attempts) < job.steps[step].retries:
        recheck(store, get_job(store, job.id), back_to)
        recheck_followers(store, [job.id])
    else:
        take_back(store, get_job(store, job.id), step, why)
        recheck(store, get_job(store, job.id), back_to)
    return True


def recheck_followers(store: Store, job_ids: Iterable[int]) -> list[Job]:
    """Has each protocol's job after these checked again when it is ready. Returns them all, as they were."""
    found, latest, passed = dict[int, Job](), list(job_ids), set[int]()
    while latest:
        reached = {
            gate for job_id in latest for gate in gates.gates_after(store, job_id) if gate.id not in passed
        }
        passed.update(gate.id for gate in reached)
        ranges = [
            (gate.first_job, gate.last_job) for gate in reached if is_link(gate) or gate.purpose == "after"
        ]
        jobs = select_jobs(store, Selection(ranges, without_replaced=True))
        new = {job.id: job for job in jobs if job.spec.workspace and job.id not in found}
        found.update(new)
        latest = list(new)
    for job in found.values():
        if (job.step or job.in_flight) and _make_own(store, job):
            recheck(store, get_job(store, job.id), len(job.steps))
    return list(found.values())


def stop_readers(store: Store, job_id: int) -> None:
    """The job is about to remake its files, so the running steps that read them have to start over."""
    for gate in links_from(store, job_id):
        for reader in (get_job(store, each) for each in jobs_in_flight(store, gate.first_job, gate.last_job)):
            if not reader.owner:
                recheck(store, reader, reader.step)
                record = store.layout.record(reader.id, reader.serial)
                if not void_attempt(record, "withdrawn", store.layout.host_name):
                    request_stop(record, "killed")
                    nudge(record)


def _make_own(store: Store, job: Job) -> bool:
    is_own = not job.owner and (job.in_flight or job.ended_at is None)
    return is_own or not store.layout.is_shared or (not job.in_flight and take(store, job))
