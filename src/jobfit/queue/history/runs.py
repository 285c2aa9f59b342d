"""The latest runs of each kind of step: all that the estimator learns from."""

from collections.abc import Sequence
from typing import Any

from jobfit.formats.codec import from_json, to_json
from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import HISTORY_RUNS, DatedRun, Run
from jobfit.queue.db.store import Store

_FLAGS = ("out_of_memory", "crowded", "self_sized_cpus", "self_sized_memory", "trial")


def add_run(store: Store, kind: str, run: Run, ended_at: float) -> None:
    store.execute("INSERT INTO kinds VALUES (?, 1) ON CONFLICT (kind) DO UPDATE SET runs = runs + 1", (kind,))
    number = store.value("SELECT runs FROM kinds WHERE kind = ?", (kind,))
    _insert(store, kind, number, ended_at, run)
    if number % 50 == 0:
        store.execute("DELETE FROM runs WHERE kind = ? AND number <= ?", (kind, number - HISTORY_RUNS))


def replace_runs(store: Store, kind: str, runs: Sequence[DatedRun], count: int) -> None:
    """Replaces a kind's runs, or with none forgets the kind. `count` includes runs too old to keep."""
    store.execute("DELETE FROM runs WHERE kind = ?", (kind,))
    store.execute("DELETE FROM kinds WHERE kind = ?", (kind,))
    if runs:
        store.execute("INSERT INTO kinds VALUES (?, ?)", (kind, count))
        for number, dated in enumerate(runs, count - len(runs) + 1):
            _insert(store, kind, number, *dated)
    store.set_meta("history_edition", edition(store) + 1)


def forget_until(store: Store, kind: str, moment: float) -> None:
    later = [dated for dated in load_dated_runs(store, kind) if dated.ended_at > moment]
    replace_runs(store, kind, later, len(later))


def run_times(store: Store, kind: str) -> set[tuple[float, float | None]]:
    """Returns when each run ended and how long it took, which tells it from the others."""
    return set(store.execute("SELECT ended_at, duration_s FROM runs WHERE kind = ?", (kind,)))


def edition(store: Store) -> int:
    """Returns a number that rises whenever runs are replaced, so that a worker knows to load them again."""
    return int(store.get_meta("history_edition") or 0)


def count_runs(store: Store) -> dict[str, int]:
    """Counts the runs of each kind, including those that are no longer kept."""
    return dict(store.execute("SELECT kind, runs FROM kinds"))


def load_runs(store: Store, kind: str) -> list[Run]:
    return [dated.run for dated in load_dated_runs(store, kind)]


def load_dated_runs(store: Store, kind: str) -> list[DatedRun]:
    """Returns the kind's latest runs with their end times, oldest first."""
    query = "SELECT * FROM runs WHERE kind = ? ORDER BY number DESC LIMIT ?"
    rows = store.execute(query, (kind, HISTORY_RUNS))
    names = [column[0] for column in rows.description]
    return [_dated_run(dict(zip(names, row, strict=True))) for row in reversed(rows.fetchall())]


def _dated_run(row: dict[str, Any]) -> DatedRun:
    flags: dict[str, Any] = {name: bool(row[name]) for name in _FLAGS}
    run = Run(
        row["input_bytes"],
        row["duration_s"],
        Resources(millicpus=row["millicpus"], memory_bytes=row["memory_bytes"], disk_bytes=row["disk_bytes"]),
        Usage(**{name: row[f"used_{name}"] for name in Usage._fields}),
        values=from_json(row["command_values"] or "null"),
        mean_bytes=row["mean_bytes"],
        threads=row["threads"],
        **flags,
    )
    return DatedRun(row["ended_at"], run)


def _insert(store: Store, kind: str, number: int, ended_at: float, run: Run) -> None:
    measured = (ended_at, run.input_bytes, run.duration_s, *run.granted[:3], *run.used)
    flags = (run.out_of_memory, run.crowded, run.self_sized_cpus, run.self_sized_memory)
    details = (to_json(run.values), run.mean_bytes, run.trial, run.threads)
    store.execute(f"INSERT INTO runs VALUES (?{', ?' * 19})", (kind, number, *measured, *flags, *details))
