"""Brings a database of an earlier release to today's tables, one version at a time.

Each step is one transaction that also sets the version, so a process may be killed at any point.
"""

import json
from collections.abc import Callable

from jobfit.model.states import BackendName
from jobfit.queue.db import schema
from jobfit.queue.db.store import Store
from jobfit.queue.db.upkeep import erase_traces


def migrate(store: Store) -> None:
    """Only while holding the worker's lock."""
    store.layout.create()
    while store.version < schema.VERSION:
        with store.transaction(settle=False):
            if (version := store.version + 1) <= schema.VERSION:
                _STEPS[version](store)
                store.execute(f"PRAGMA user_version = {version}")
    erase_traces(store)


def _to_version_2(store: Store) -> None:
    store.execute("ALTER TABLE jobs ADD COLUMN weight INTEGER NOT NULL DEFAULT 0")
    for column in (
        *("context TEXT", "stages TEXT", "max_failures INTEGER", "delay_s REAL", "last_start_at REAL"),
        *("group_name TEXT", "group_size INTEGER"),
    ):
        store.execute(f"ALTER TABLE batches ADD COLUMN {column}")
    store.execute("ALTER TABLE jobs ADD COLUMN check_to INTEGER")
    store.execute("DROP INDEX jobs_ready")
    for statement in schema.ADDED_IN_2.split(";"):
        store.execute(statement)
    store.execute("ALTER TABLE attempts ADD COLUMN backend TEXT NOT NULL DEFAULT 'local'")
    store.execute("ALTER TABLE attempts ADD COLUMN is_trial INTEGER NOT NULL DEFAULT 0")
    store.execute("UPDATE attempts SET backend = 'batch' WHERE cluster != 'local'")
    # An open attempt of this host that is in no array was offered to pilots.
    own = "(SELECT owner IS NULL FROM jobs WHERE id = job)"
    store.execute(
        f"UPDATE attempts SET backend = 'pilots' WHERE backend = 'batch' AND outcome IS NULL AND {own}"
    )
    for (attempts,) in store.execute("SELECT attempts FROM submissions").fetchall():
        in_array = "UPDATE attempts SET backend = 'batch' WHERE job = ? AND serial = ?"
        store.execute_many(in_array, json.loads(attempts))


def _to_version_3(store: Store) -> None:
    from jobfit.queue.opening.format_3 import take_out_secrets

    for statement in schema.ADDED_IN_3.split(";"):
        store.execute(statement)
    take_out_secrets(store)


def first_release_backend(cluster: str) -> BackendName:
    """For an attempt that a host of the first release has published, which names only its cluster."""
    return "local" if cluster == "local" else "batch"


_STEPS: dict[int, Callable[[Store], None]] = {2: _to_version_2, 3: _to_version_3}
