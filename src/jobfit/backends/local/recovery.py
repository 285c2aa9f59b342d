"""Finds out what became of local attempts that no worker was watching.

The worker does not wait for the disk after each job. Instead it durably notes a window of jobs that it may
start, with the boot id. After a power cut, any job in the window may have run without leaving a trace, so
it is `lost` rather than silently run again.
"""

import time
from collections.abc import Iterable

from jobfit.backends.executor.orphans import final_record
from jobfit.formats.records import Record, read_record
from jobfit.model.plan import LOCAL
from jobfit.model.resources import Resources
from jobfit.queue.attempts import Attempt, Intent, open_attempts
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import find_job
from jobfit.queue.lifecycle import begin_attempt, end_job, mark_started
from jobfit.queue.outcomes import close_attempt
from jobfit.system.processes import boot_id


def note_window(store: Store, job_ids: Iterable[int]) -> None:
    """Stores the jobs that may start next. That holds only once the commit is durable."""
    store.set_meta("window", {"boot": boot_id(), "jobs": sorted(job_ids)})


def has_open_window(store: Store) -> bool:
    window = store.get_meta("window")
    return bool(window and window["jobs"])


def recover(store: Store, ceiling_bytes: int) -> None:
    """Closes every local attempt that is over. Commit durably, since this empties the window."""
    window = store.get_meta("window")
    if window and window["boot"] != boot_id():
        elsewhere = {attempt.job for attempt in open_attempts(store) if attempt.backend != "local"}
        for job_id in {*window["jobs"], *(attempt.job for attempt in open_local_attempts(store))} - elsewhere:
            _recover_from_power_cut(store, job_id, ceiling_bytes)
    note_window(store, ())
    for attempt in open_local_attempts(store):
        path = store.layout.record(attempt.job, attempt.serial)
        if record := final_record(path, store.layout.host_name):
            close_attempt(store, attempt.job, attempt.serial, record, ceiling_bytes)
        elif (record := read_record(path)) and record.start:
            mark_started(store, attempt.job, attempt.serial, record.start)


def open_local_attempts(store: Store) -> list[Attempt]:
    return [attempt for attempt in open_attempts(store) if attempt.backend == "local"]


def _recover_from_power_cut(store: Store, job_id: int, ceiling_bytes: int) -> None:
    """Replays the records that reached the disk. A step that may have started after them is lost."""
    while (job := find_job(store, job_id)) and (job.in_flight or job.state == "waiting"):
        if job.step == len(job.steps):
            return
        serial = job.serial + (not job.in_flight)
        record = read_record(store.layout.record(job_id, serial))
        if not job.in_flight:
            if record is None:
                end_job(store, job, "lost", detail="the machine went down when it may just have been started")
                return
            millicpus, memory_bytes, disk_bytes = record.start.grant if record.start else (0, 0, 0)
            grant = Resources(millicpus=millicpus, memory_bytes=memory_bytes, disk_bytes=disk_bytes)
            begin_attempt(store, job, Intent("local", LOCAL, grant, started_at=time.time()))
        close_attempt(store, job_id, serial, record or Record(), ceiling_bytes)
        if not (record and (record.exit or record.void)):
            return
