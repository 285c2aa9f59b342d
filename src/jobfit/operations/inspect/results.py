"""A row for each job: what it was given, and what came of it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jobfit.formats.results import read_result, result_path
from jobfit.model.secrets import UNMISTAKABLE_LENGTH, hide
from jobfit.model.states import SUCCEEDED, State
from jobfit.operations.inspect.logs import latest_attempts
from jobfit.operations.targets import Target
from jobfit.queue.attempts import attempts_so_far
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import find_job, select_jobs
from jobfit.queue.secrets import known_secrets, shown_values
from jobfit.system.nfs import fresh


class JobResult(NamedTuple):
    id: int
    name: str
    values: Mapping[str, str]
    state: State
    duration_s: float | None
    peak_memory_bytes: int | None
    result: Any
    problem: str | None
    """Why what the job wrote as its result cannot be read."""


def results(store: Store, target: Target) -> Iterator[JobResult]:
    """Yields a row for each job. Only a job that succeeded has a result: the last that its steps wrote."""
    for job in select_jobs(store, target.selection):
        attempts = latest_attempts(attempts_so_far(store, job))
        record = store.layout.record(job.id, attempts[-1].serial if attempts else 0)
        steps = range(len(job.steps) if job.state in SUCCEEDED and not job.replaced_by else 0)
        written = (read_result(result_path(record, job.spec.workspace, step)) for step in reversed(steps))
        durations = [each.duration_s for each in attempts if each.duration_s is not None]
        yield JobResult(
            job.id,
            job.name,
            shown_values(store, job),
            job.state,
            sum(durations) if durations else None,
            max(filter(None, (each.used_memory_bytes for each in attempts)), default=None),
            *next(filter(None, written), (None, None)),
        )


def file_of_call(store: Store, job_id: int) -> str | None:
    """Returns the file that holds what a `--call` returned, if the job is one and has left it."""
    job = find_job(store, job_id)
    if not job or job.plan.calls or [step.form for step in job.steps] != ["call"]:
        return None
    attempts = attempts_so_far(store, job)
    path = result_path(
        store.layout.record(job.id, attempts[-1].serial if attempts else 0), job.spec.workspace, 0
    )
    return path if os.path.exists(fresh(path)) else None


def with_secrets_hidden(store: Store, rows: Iterable[JobResult]) -> Iterator[JobResult]:
    """Masks, in each result, the secrets that its job was given and may have copied there."""
    for row in rows:
        job = find_job(store, row.id) if isinstance(row.result, (str, list, dict)) else None
        known = (
            [each for each in known_secrets(store, job) if len(each) >= UNMISTAKABLE_LENGTH] if job else []
        )
        yield row._replace(result=_hidden(row.result, known)) if known else row


def _hidden(value: Any, known: Iterable[str]) -> Any:
    if isinstance(value, dict):
        return {hide(key, known): _hidden(each, known) for key, each in value.items()}
    if isinstance(value, list):
        return [_hidden(each, known) for each in value]
    return hide(value, known) if isinstance(value, str) else value
