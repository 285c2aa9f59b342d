"""The log of what other hosts must hear of: one row for each thing, numbered by when it last changed.

Only a shared state directory keeps it, so a local disk pays for no trigger.
"""

import json
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from jobfit.formats.codec import encode, to_json
from jobfit.queue.db.store import Store

Topic = Literal["job", "gone", "gate", "run", "forgotten", "leftover", "presence", "call"]
"""A job and a gate are read from their tables when they are published. The others carry a value."""


class Change(NamedTuple):
    number: int
    topic: Topic
    key: Any
    value: str | None


_RUNS_KEPT = 20_000


# Without the plus signs, SQLite would convert each key to compare it, and so not use the index.
_LOG_JOB = """DELETE FROM changes WHERE topic = 'job' AND key = +new.id;
    INSERT INTO changes (topic, key) VALUES ('job', new.id);"""

_ONLY_WHEN_SHARED = (
    "CREATE INDEX jobs_of_peers ON jobs (owner, state) WHERE owner IS NOT NULL",
    f"CREATE TRIGGER log_new_job AFTER INSERT ON jobs WHEN new.owner IS NULL BEGIN {_LOG_JOB} END",
    f"""CREATE TRIGGER log_job AFTER UPDATE OF state, priority, held, serial, in_flight, kill_requested,
        detail, plan, owner, replaced_by ON jobs WHEN new.owner IS NULL OR old.owner IS NULL
    BEGIN {_LOG_JOB} END""",
    """CREATE TRIGGER log_removed_job AFTER DELETE ON jobs BEGIN
        DELETE FROM changes WHERE topic IN ('job', 'gone') AND key = +old.id AND old.owner IS NULL;
        INSERT INTO changes (topic, key, value)
        SELECT 'gone', old.id, '[' || old.tenure || ',"' || old.state || '"]' WHERE old.owner IS NULL;
    END""",
)


def birth(store: Store) -> str | None:
    """Returns the log's random name, which tells it from the host's earlier logs. None if none is begun."""
    name: str | None = store.get_meta("birth")
    return name


def begin_log(store: Store) -> None:
    """Begins the log under a new name, so that other hosts read it from its start."""
    if not birth(store):
        for statement in _ONLY_WHEN_SHARED:
            store.execute(statement)
        _log_the_past(store)
    store.set_meta("birth", os.urandom(4).hex())


def _log_the_past(store: Store) -> None:
    """Logs all that the queue held before it was first shared."""
    from jobfit.queue.history.runs import count_runs, load_dated_runs

    for topic, table in (("job", "jobs"), ("gate", "gates")):
        store.execute(f"REPLACE INTO changes (topic, key) SELECT ?, id FROM {table}", (topic,))
    for path, written_ns in store.execute("SELECT path, written_ns FROM leftovers").fetchall():
        log_change(store, "leftover", json.dumps(os.fsdecode(path)), written_ns)
    runs = [(kind, *dated) for kind in count_runs(store) for dated in load_dated_runs(store, kind)]
    for run in sorted(runs, key=lambda run: run[1])[-_RUNS_KEPT:]:
        log_run(store, run)


def log_change(store: Store, topic: Topic, key: int | str, value: Any = None) -> None:
    if store.layout.is_shared:
        row = (topic, key, to_json(encode(value)))
        store.execute("REPLACE INTO changes (topic, key, value) VALUES (?, ?, ?)", row)


def log_run(store: Store, value: Any) -> None:
    """Logs a measured run for other hosts to learn from. The newest overwrite the oldest."""
    count = store.get_meta("runs_logged") or 0
    store.set_meta("runs_logged", count + 1)
    log_change(store, "run", count % _RUNS_KEPT, value)


def logged_value(store: Store, topic: Topic, key: int | str) -> str | None:
    value: str | None = store.value("SELECT value FROM changes WHERE topic = ? AND key = ?", (topic, key))
    return value


def last_change(store: Store) -> int:
    return int(store.value("SELECT max(number) FROM changes") or 0)


def has_removed_jobs(store: Store, after: int) -> bool:
    return bool(store.value("SELECT 1 FROM changes WHERE number > ? AND +topic = 'gone' LIMIT 1", (after,)))


def changes_after(store: Store, number: int, at_a_time: int) -> Iterator[list[Change]]:
    query = "SELECT * FROM changes WHERE number > ? ORDER BY number LIMIT ?"
    while changes := list(map(Change._make, store.execute(query, (number, at_a_time)))):
        yield changes
        number = changes[-1].number
