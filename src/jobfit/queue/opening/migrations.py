"""Brings a database of an earlier release to today's format.

It first gets today's tables, columns and indexes, and then its rows are converted, so a conversion may use
the rest of the package. All of that is one transaction, so the process may be killed at any point.
"""

import contextlib
import json
import sqlite3

from jobfit.queue.db import schema
from jobfit.queue.db.store import Store
from jobfit.queue.db.upkeep import erase_traces
from jobfit.queue.opening.format_3 import take_out_secrets
from jobfit.queue.opening.gathers import link_gathers


def migrate(store: Store) -> None:
    """Migrates the database and marks the state directory. Call it only while holding the worker's lock."""
    store.layout.create()
    with store.transaction(settle=False):
        if (found := store.version) < schema.VERSION:
            _match_schema(store)
            if found == 1:
                _name_back_ends(store)
            if found == 2:
                _merge_run_details(store)
            take_out_secrets(store)
            link_gathers(store)
            store.execute(f"PRAGMA user_version = {schema.VERSION}")
    erase_traces(store)


def _match_schema(store: Store) -> None:
    """Adds the tables and columns that the database lacks, and remakes indexes and triggers that differ."""
    parts = "SELECT type, name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY rowid"
    stored = {name: sql for _, name, sql in store.execute(parts)}
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        model.executescript(schema.TABLES)
        for kind, name, sql in model.execute(parts):
            if kind == "table" and name in stored:
                columns = f"PRAGMA table_info({name})"
                present = {row[1] for row in store.execute(columns)}
                for _, column, holds, is_required, default, _ in model.execute(columns):
                    if column not in present:
                        rules = " NOT NULL" * is_required + f" DEFAULT {default}" * bool(default)
                        store.execute(f"ALTER TABLE {name} ADD COLUMN {column} {holds}{rules}")
            elif stored.get(name) != sql:
                store.execute(f"DROP {kind} IF EXISTS {name}")
                store.execute(sql)


def _name_back_ends(store: Store) -> None:
    """Gives each attempt its back end, where format 1 stored only its cluster."""
    store.execute("UPDATE attempts SET backend = 'batch' WHERE cluster != 'local'")
    # An open attempt of this host that is in no array was offered to pilots.
    own = "(SELECT owner IS NULL FROM jobs WHERE id = job)"
    store.execute(
        f"UPDATE attempts SET backend = 'pilots' WHERE backend = 'batch' AND outcome IS NULL AND {own}"
    )
    for (attempts,) in store.execute("SELECT attempts FROM submissions").fetchall():
        in_array = "UPDATE attempts SET backend = 'batch' WHERE job = ? AND serial = ?"
        store.execute_many(in_array, json.loads(attempts))


def _merge_run_details(store: Store) -> None:
    """Moves into `runs` the columns that format 2 kept in a table of their own."""
    store.execute_many(
        "UPDATE runs SET command_values = ?, mean_bytes = ?, trial = ? WHERE kind = ? AND number = ?",
        store.execute("SELECT command_values, mean_bytes, trial, kind, number FROM run_details").fetchall(),
    )
    store.execute("DROP TABLE run_details")
