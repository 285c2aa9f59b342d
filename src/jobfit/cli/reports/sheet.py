"""Every attempt as a row of CSV."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterable
from typing import TextIO

from jobfit.model.text import printable
from jobfit.model.units import from_millicpus
from jobfit.queue.attempts import Attempt
from jobfit.queue.jobs import Job

COLUMNS = (
    *("job", "batch", "name", "step", "step_name", "kind", "attempt", "state", "reason", "detail"),
    *("exit_code", "signal", "started_at", "ended_at", "duration_s", "host", "cluster", "cluster_id"),
    *("input_bytes", "granted_cpus", "used_cpus", "granted_memory_bytes", "used_memory_bytes"),
    *("granted_disk_bytes", "used_disk_bytes", "granted_gpus", "command"),
)


def write_csv(stream: TextIO, attempts: Iterable[tuple[Job, Attempt]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(COLUMNS)
    tries: Counter[int] = Counter()
    previous_job = None
    for job, a in attempts:
        if job.id != previous_job:
            tries, previous_job = Counter(), job.id
        tries[a.step] += 1
        state = a.outcome or ("running" if a.started_at else "waiting")
        row = (
            *(job.id, job.batch, job.name, a.step + 1, job.steps[a.step].name, a.kind, tries[a.step], state),
            *(a.reason, a.detail, a.exit_code, a.signal, a.started_at, a.ended_at, a.duration_s, a.host),
            *(a.cluster, a.cluster_id, a.input_bytes, from_millicpus(a.millicpus), a.used_cpus),
            *(a.memory_bytes, a.used_memory_bytes, a.disk_bytes, a.used_disk_bytes, len(a.gpus), a.command),
        )
        writer.writerow(map(_cell, row))


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula; after an apostrophe it does not."""
    if isinstance(value, float):
        return round(value, 3)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
