"""A row for each job: what it was given, and what came of it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jobfit.formats.results import read_result, result_path
from jobfit.model.states import SUCCEEDED, State
from jobfit.model.text import values_as_unicode
from jobfit.operations.logs import latest_attempts
from jobfit.operations.targets import Target
from jobfit.queue.attempts import attempts_so_far
from jobfit.queue.jobs import select_jobs
from jobfit.queue.store import Store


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
    """The result is that of the last step that wrote one. A job that has not succeeded has none."""
    for job in select_jobs(store, target.selection):
        attempts = latest_attempts(attempts_so_far(store, job))
        record = store.layout.record(job.id, attempts[-1].serial if attempts else 0)
        steps = range(len(job.steps) if job.state in SUCCEEDED and not job.replaced_by else 0)
        written = (read_result(result_path(record, job.spec.workspace, step)) for step in reversed(steps))
        durations = [each.duration_s for each in attempts if each.duration_s is not None]
        yield JobResult(
            job.id,
            job.name,
            values_as_unicode(job.spec.values),
            job.state,
            sum(durations) if durations else None,
            max(filter(None, (each.used_memory_bytes for each in attempts)), default=None),
            *next(filter(None, written), (None, None)),
        )
