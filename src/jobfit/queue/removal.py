"""Takes ended jobs out of the database, with all that only they used."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from jobfit.model.ids import IdRange, merge_ranges, ranges_of
from jobfit.model.states import SUCCEEDED, State
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection, count_selected

_STAYS = "id NOT IN (SELECT id FROM chosen)"
_MAY_STILL_RUN = f"+state NOT IN {SUCCEEDED} AND replaced_by IS NULL AND {_STAYS}"
_CHOSEN_JOBS = "chosen CROSS JOIN jobs USING (id)"


class Chosen(NamedTuple):
    id: int
    serial: int
    ended_at: float
    cluster: str
    has_moved: bool
    """Another host owned it before."""
    is_a_copy: bool


class _Tie(NamedTuple):
    """While a job in `holders` meets the condition, the jobs that the query selects must stay."""

    holders: IdRange
    condition: str
    query: str


class Choice:
    """The jobs to remove, of this host and of the `guests`. Use it within one transaction."""

    def __init__(self, store: Store, selection: Selection, guests: Sequence[str] = ()) -> None:
        self._store = store
        store.execute("CREATE TEMP TABLE IF NOT EXISTS chosen (id INTEGER PRIMARY KEY)")
        store.execute("DELETE FROM chosen")
        for condition, values in selection.clauses():
            own = f"(+owner IS NULL OR +owner IN ({', '.join('?' * len(guests))})) AND NOT in_flight"
            query = f"INSERT INTO chosen SELECT id FROM jobs WHERE {condition} AND {own}"
            store.execute(query, (*values, *guests))

    def jobs(self) -> Iterator[Chosen]:
        columns = "chosen.id, serial, ended_at, cluster, tenure > 0, owner IS NOT NULL"
        query = f"SELECT {columns} FROM {_CHOSEN_JOBS} JOIN batches ON batches.id = batch ORDER BY 1"
        return map(Chosen._make, self._store.execute(query))

    def counts(self) -> dict[State, int]:
        return dict(self._store.execute(f"SELECT state, count(*) FROM {_CHOSEN_JOBS} GROUP BY 1"))

    def plans(self) -> dict[int, bool]:
        """Returns the id of each plan in use, and whether a job that stays uses it."""
        return dict(self._store.execute(f"SELECT plan, max({_STAYS}) FROM jobs GROUP BY 1"))

    def spare(self, ids: Iterable[int]) -> list[IdRange]:
        """Takes jobs off the list to remove, and returns those that were on it."""
        delete = "DELETE FROM chosen WHERE id = ?"
        return ranges_of([job_id for job_id in ids if self._store.execute(delete, (job_id,)).rowcount])

    def spare_needed(self) -> list[IdRange]:
        """Takes off the list every job that a staying job would need to run or resume, and returns them."""
        store, spared = self._store, list[IdRange]()
        # Needs mostly point to lower ids, so going downwards follows a whole chain in one pass.
        loose = sorted(self._ties(), reverse=True)
        while True:
            ties, loose, known = loose, [], len(spared)
            for tie in ties:
                if store.value(
                    f"SELECT 1 FROM jobs WHERE id BETWEEN ? AND ? AND {tie.condition}", tie.holders
                ):
                    spared += self.spare([row[0] for row in store.execute(tie.query)])
                else:
                    loose.append(tie)
            if len(spared) == known:
                return spared

    def remove(self) -> None:
        query = (
            f"SELECT chosen.id, (replaced_by IS NULL) * ended_at FROM {_CHOSEN_JOBS}"
            f" WHERE +state NOT IN {SUCCEEDED} ORDER BY 1"
        )
        # The jobs of one minute share their rows, so that a million killed jobs leave only a few.
        for minute, rows in groupby(self._store.execute(query), lambda row: row[1] // 60):
            note_cleaned_failures(self._store, ranges_of(row[0] for row in rows), (minute + 1) * 60)
        for table, column in (("edges", "upstream"), ("attempts", "job"), ("jobs", "id")):
            self._store.execute(f"DELETE FROM {table} WHERE {column} IN (SELECT id FROM chosen)")
        self._store.settle()

    def _ties(self) -> Iterator[_Tie]:
        store = self._store
        for gate, first, last in store.execute("SELECT id, first_job, last_job FROM gates"):
            yield _Tie((first, last), _MAY_STILL_RUN, f"SELECT upstream FROM edges WHERE gate = {gate:d}")
        # A gather or a stage that ran again over part of its batch would give a wrong result without a word.
        gathered = "SELECT batch FROM gates JOIN jobs ON jobs.id = last_job WHERE purpose = 'link 0'"
        linked = f"SELECT first_job, last_job FROM batches WHERE stages IS NOT NULL OR id IN ({gathered})"
        for first, last in store.execute(linked):
            yield _Tie((first, last), _STAYS, _chosen_between(first, last))
        children = "SELECT parent, first_job, last_job FROM batches WHERE parent IS NOT NULL"
        for parent, first, last in store.execute(children):
            yield _Tie((parent, parent), _MAY_STILL_RUN, _chosen_between(first, last))
            yield _Tie((first, last), _MAY_STILL_RUN, _chosen_between(parent, parent))


def drop_unused_rows(store: Store) -> None:
    no_job = "NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id BETWEEN first_job AND last_job)"
    for statement in (
        f"DELETE FROM edges WHERE gate IN (SELECT id FROM gates WHERE {no_job})",
        f"DELETE FROM gates WHERE {no_job}",
        f"DELETE FROM batches WHERE {no_job}",
        "DELETE FROM counts WHERE batch AND batch NOT IN (SELECT id FROM batches)",
        "DELETE FROM failing_batches WHERE batch NOT IN (SELECT id FROM batches)",
        "DELETE FROM lanes WHERE id NOT IN (SELECT lane FROM jobs WHERE +owner IS NULL)",
    ):
        store.execute(statement)
    used = set(_documents_in_tables(store))
    unused = [row for row in store.execute("SELECT id FROM documents") if row[0] not in used]
    store.execute_many("DELETE FROM documents WHERE id = ?", unused)
    gone = [row for row in store.execute("SELECT path FROM leftovers") if _is_gone(row[0])]
    store.execute_many("DELETE FROM leftovers WHERE path = ?", gone)


def note_cleaned_failures(store: Store, ranges: Iterable[IdRange], ended_at: float) -> None:
    """Records that these removed jobs had failed, so that they are not taken for successes."""
    rows = [(*ids, ended_at, time.time()) for ids in ranges]
    store.execute_many("INSERT INTO cleaned_failures VALUES (?, ?, ?, ?)", rows)


def cleaned_failures(store: Store, selection: Selection, cleaned_since: float = 0) -> list[IdRange]:
    """Returns the selected jobs that had not succeeded when they were cleaned away."""
    query = (
        "SELECT max(first_job, ?1), min(last_job, ?2) FROM cleaned_failures"
        " WHERE last_job >= ?1 AND first_job <= ?2 AND ended_at >= ?3 AND cleaned_at >= ?4"
    )
    times = (selection.ended_since or 0, cleaned_since)
    found = merge_ranges([row for ids in selection.ranges for row in store.execute(query, (*ids, *times))])
    # Another host may have resumed one just as it was removed here, which brings it back.
    return [ids for ids in found if sum(count_selected(store, Selection([ids])).values()) <= ids[1] - ids[0]]


def is_stored(store: Store, job_id: int) -> bool:
    return bool(store.value("SELECT 1 FROM jobs WHERE id = ?", (job_id,)))


def _documents_in_tables(store: Store) -> Iterator[Any]:
    """Yields the id of each document that a `plan` or `environment` column of any table refers to."""
    columns = store.execute(
        "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c"
        " WHERE t.type = 'table' AND c.name IN ('plan', 'environment')"
    )
    for table, column in columns.fetchall():
        yield from (row[0] for row in store.execute(f"SELECT DISTINCT {column} FROM {table}"))


def _is_gone(path: bytes) -> bool:
    """Tells whether a file was deleted. A missing folder does not count, since it may only be unmounted."""
    return os.path.isdir(os.path.dirname(path)) and not os.path.lexists(path)


def _chosen_between(first: int, last: int) -> str:
    return f"SELECT id FROM chosen WHERE id BETWEEN {first:d} AND {last:d}"
