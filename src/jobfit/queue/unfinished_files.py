"""Files that a failed job left behind, which are no reason to skip another job.

Those that it declared, as its output or its result, are noted when it ends. Any other file is suspect if it
was last written while an attempt ran that did not succeed, unless one that did succeed accounts for it.
"""

import json
import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from jobfit.model.secrets import checksum
from jobfit.model.states import RESUMABLE
from jobfit.model.text import as_unicode
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob, get_job
from jobfit.queue.sharing.changes import log_change
from jobfit.system.nfs import fresh

ANY_TIME = -1
"""This marks a file whose writer is unknown, so that nobody can say whether it was finished."""

_CLOCK_LAG_S = 0.02  # The kernel stamps files by a coarse clock.
_MOST_SUCCESSES, _MOST_CLEANED = 500, 10_000
# An attempt whose end was never seen may have run until its job ended.
_END = "coalesce(attempts.ended_at, jobs.ended_at, :now)"
_UNSUCCESSFUL = f"outcome IN {(*RESUMABLE, 'paused')} AND started_at IS NOT NULL"


class Times(NamedTuple):
    written_ns: int
    changed_ns: int
    """It tells when the file was made by a program that sets the time of writing, as `cp -p` does."""


def is_unfinished(store: Store, job: StoredJob, path: str, times: Times | None) -> bool:
    """Tells whether the file may be as a failed job left it. The `job` is the one that would be skipped."""
    query = f"SELECT 1 FROM leftovers WHERE path = ? AND written_ns IN (?, {ANY_TIME})"
    if store.value(query, (os.fsencode(path), times and times.written_ns)):
        return True
    return any(
        _failure_ran(store, _work(job), at) and not _is_accounted_for(store, job, path, at)
        for at in {each / 1e9 for each in times or ()}
    )


def set_unfinished(store: Store, path: str, written_ns: int | None) -> bool:
    """Notes the file as unfinished, or with None as finished. Returns whether that changed anything."""
    if written_ns is None:
        return bool(store.execute("DELETE FROM leftovers WHERE path = ?", (os.fsencode(path),)).rowcount)
    store.execute("REPLACE INTO leftovers VALUES (?, ?)", (os.fsencode(path), written_ns))
    return True


def times_of(path: str) -> Times | None:
    try:
        status = os.stat(fresh(path))
    except OSError:
        return None
    return Times(status.st_mtime_ns, status.st_ctime_ns)


def note_products(store: Store, paths: Iterable[str], failed: bool) -> None:
    """Notes whether the files that an attempt declared are finished."""
    for path in paths:
        written_ns = times.written_ns if failed and (times := times_of(path)) else None
        if set_unfinished(store, path, written_ns):
            log_change(store, "leftover", json.dumps(path), written_ns)


def remember_failures(store: Store, job_ids: Iterable[int]) -> None:
    """Records when these jobs' failed attempts ran, before `clean` removes the jobs."""
    query = (
        f"SELECT started_at, {_END} FROM attempts JOIN jobs ON id = job WHERE job = :job AND {_UNSUCCESSFUL}"
    )
    for job_id in job_ids:
        for span in store.execute(query, {"job": job_id, "now": time.time()}).fetchall():
            store.execute(
                "INSERT INTO cleaned_attempts VALUES (?, ?, ?)", (_work(get_job(store, job_id)), *span)
            )
    newest = "SELECT max(rowid) FROM cleaned_attempts"
    store.execute(f"DELETE FROM cleaned_attempts WHERE rowid <= ({newest}) - {_MOST_CLEANED}")


def _failure_ran(store: Store, work: str, at: float) -> bool:
    """Tells whether an attempt that failed was running at that time, and so may have written the file."""
    known = {"at": at, "latest": at + _CLOCK_LAG_S, "now": time.time(), "work": work}
    cleaned = (
        "SELECT 1 FROM cleaned_attempts WHERE work = :work AND :latest >= started_at AND ended_at >= :at"
    )
    failed = (
        f"""SELECT job, instr(products, '"result":') FROM attempts JOIN jobs ON id = job"""
        f" WHERE {_UNSUCCESSFUL} AND started_at <= :latest AND"
    )
    ends = ("attempts.ended_at >= :at", f"attempts.ended_at IS NULL AND {_END} >= :at")
    # Other work that declared its result is taken to have written only that.
    return bool(store.execute(cleaned, known).fetchall()) or any(
        not has_result or _work(get_job(store, job_id)) == work
        for end in ends
        for job_id, has_result in store.execute(f"{failed} {end}", known).fetchall()
    )


def _is_accounted_for(store: Store, job: StoredJob, path: str, written_at: float) -> bool:
    """Tells whether the same work, or an attempt that declared the file, has succeeded since that time."""
    work = _work(job)
    successes = (
        "SELECT job, instr(products, ?), kind = ? FROM attempts WHERE outcome = 'done' AND ended_at >= ?"
        f" ORDER BY ended_at LIMIT {_MOST_SUCCESSES}"
    )
    found = store.execute(
        successes, (json.dumps(path), as_unicode(job.next_step.kind), written_at)
    ).fetchall()
    return any(
        declares_it or (is_alike and _work(get_job(store, job_id)) == work)
        for job_id, declares_it, is_alike in found
    )


def _work(job: StoredJob) -> str:
    """Returns a checksum that is the same for jobs that run the same commands in the same place."""
    plan, spec = job.plan, job.spec
    commands = [(step.run, step.argv) for step in spec.steps(plan)]
    values = [sorted(each.items()) for each in (plan.values, spec.values, plan.env)]
    return checksum(ascii((spec.workspace or plan.cwd, commands, values, plan.inputs, spec.inputs)))
