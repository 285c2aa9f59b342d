"""The latest runs of each kind of step: all that the estimator learns from."""

from __future__ import annotations

from jobfit.model.resources import Resources, Usage
from jobfit.policy.estimator import HISTORY_RUNS, Run
from jobfit.state.store import Store

TABLES = """
-- What was learned. It outlives the jobs.
CREATE TABLE kinds (kind TEXT PRIMARY KEY, runs INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE runs (
    kind TEXT NOT NULL,
    number INTEGER NOT NULL,
    ended_at REAL NOT NULL,
    input_bytes INTEGER,
    duration_s REAL,
    millicpus INTEGER NOT NULL,
    memory_bytes INTEGER NOT NULL,
    disk_bytes INTEGER NOT NULL,
    used_cpus REAL,
    used_memory_bytes INTEGER,
    used_disk_bytes INTEGER,
    used_virtual_bytes INTEGER,
    out_of_memory INTEGER NOT NULL,
    crowded INTEGER NOT NULL,
    self_sized_cpus INTEGER NOT NULL,
    self_sized_memory INTEGER NOT NULL,
    PRIMARY KEY (kind, number)
) WITHOUT ROWID;
"""


def add_run(store: Store, kind: str, run: Run, ended_at: float) -> None:
    store.execute("INSERT INTO kinds VALUES (?, 1) ON CONFLICT (kind) DO UPDATE SET runs = runs + 1", (kind,))
    number = store.value("SELECT runs FROM kinds WHERE kind = ?", (kind,))
    measured = (run.input_bytes, run.duration_s, *run.granted[:3], *run.used)
    flags = (run.out_of_memory, run.crowded, run.self_sized_cpus, run.self_sized_memory)
    store.execute(
        f"INSERT INTO runs VALUES ({', '.join('?' * 16)})", (kind, number, ended_at, *measured, *flags)
    )
    if number % 50 == 0:
        store.execute("DELETE FROM runs WHERE kind = ? AND number <= ?", (kind, number - HISTORY_RUNS))


def load_runs(store: Store, kind: str) -> list[Run]:
    """Oldest first."""
    rows = store.execute(
        "SELECT * FROM runs WHERE kind = ? ORDER BY number DESC LIMIT ?", (kind, HISTORY_RUNS)
    )
    runs = [
        Run(row[3], row[4], Resources(*row[5:8]), Usage(*row[8:12]), *map(bool, row[12:])) for row in rows
    ]
    return runs[::-1]
