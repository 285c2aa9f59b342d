"""How steps reach jobfit's own pilots: through a cluster's folder, with no network port and no database.

The worker opens an attempt and writes it to `offers/`. A pilot claims it by renaming it into `claims/`, under
its own name. A claim only says where to look: as everywhere, it is winning the attempt's record that allows
a run, and the worker takes an offer back by winning that record itself.
"""

from __future__ import annotations

from jobfit.formats.records import read_record, void_attempt
from jobfit.model.plan import LOCAL
from jobfit.queue.arrays import clusters_in_use, submissions_to
from jobfit.queue.attempts import Attempt, open_attempts
from jobfit.queue.outcomes import close_attempt
from jobfit.queue.store import Store


def offered_attempts(store: Store) -> list[Attempt]:
    """The open attempts on clusters, less those that went to a scheduler as jobs of their own."""
    sent = (each for cluster in clusters_in_use(store) for each in submissions_to(store, cluster))
    plain = {(job, serial) for each in sent for job, serial in each.attempts}
    return [a for a in open_attempts(store) if a.cluster != LOCAL and (a.job, a.serial) not in plain]


def withdraw(store: Store, job_id: int, serial: int) -> bool:
    """Takes an offer back, and its step waits again. False if a keeper has won the record."""
    path = store.layout.record(job_id, serial)
    void_attempt(path, "withdrawn", store.layout.host_name)
    record = read_record(path)
    if record and record.void:
        close_attempt(store, job_id, serial, record)
    return bool(record and record.void)


def priorities_of_open_jobs(store: Store, cluster: str) -> dict[int, int]:
    query = (
        "SELECT job, priority FROM attempts INDEXED BY attempts_open CROSS JOIN jobs ON jobs.id = job"
        " WHERE outcome IS NULL AND cluster = ?"
    )
    return dict(store.execute(query, (cluster,)))
