"""The latest runs of each kind of step: all that the estimator learns from."""

from collections.abc import Sequence

from jobfit.model.resources import Resources, Usage
from jobfit.model.runs import HISTORY_RUNS, DatedRun, Run
from jobfit.queue.store import Store

_INSERT = f"INSERT INTO runs VALUES ({', '.join('?' * 16)})"


def add_run(store: Store, kind: str, run: Run, ended_at: float) -> None:
    store.execute("INSERT INTO kinds VALUES (?, 1) ON CONFLICT (kind) DO UPDATE SET runs = runs + 1", (kind,))
    number = store.value("SELECT runs FROM kinds WHERE kind = ?", (kind,))
    store.execute(_INSERT, _row(kind, number, ended_at, run))
    if number % 50 == 0:
        store.execute("DELETE FROM runs WHERE kind = ? AND number <= ?", (kind, number - HISTORY_RUNS))


def replace_runs(store: Store, kind: str, runs: Sequence[DatedRun], count: int) -> None:
    """With no runs, the kind is forgotten. `count` includes the runs that are too old to keep."""
    store.execute("DELETE FROM runs WHERE kind = ?", (kind,))
    store.execute("DELETE FROM kinds WHERE kind = ?", (kind,))
    if runs:
        store.execute("INSERT INTO kinds VALUES (?, ?)", (kind, count))
        numbered = enumerate(runs, count - len(runs) + 1)
        store.execute_many(_INSERT, [_row(kind, number, *dated) for number, dated in numbered])
    store.set_meta("history_edition", edition(store) + 1)


def edition(store: Store) -> int:
    """It changes whenever runs are replaced, so that a worker knows to load them again."""
    return int(store.get_meta("history_edition") or 0)


def count_runs(store: Store) -> dict[str, int]:
    """By kind, including the runs that are no longer kept."""
    return dict(store.execute("SELECT kind, runs FROM kinds"))


def load_runs(store: Store, kind: str) -> list[Run]:
    return [dated.run for dated in load_dated_runs(store, kind)]


def load_dated_runs(store: Store, kind: str) -> list[DatedRun]:
    """Oldest first."""
    query = "SELECT * FROM runs WHERE kind = ? ORDER BY number DESC LIMIT ?"
    return [
        DatedRun(row[2], Run(row[3], row[4], Resources(*row[5:8]), Usage(*row[8:12]), *map(bool, row[12:])))
        for row in reversed(store.execute(query, (kind, HISTORY_RUNS)).fetchall())
    ]


def _row(kind: str, number: int, ended_at: float, run: Run) -> tuple[object, ...]:
    measured = (run.input_bytes, run.duration_s, *run.granted[:3], *run.used)
    flags = (run.out_of_memory, run.crowded, run.self_sized_cpus, run.self_sized_memory)
    return kind, number, ended_at, *measured, *flags
