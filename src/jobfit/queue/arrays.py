"""What was handed to a scheduler, from before the call until its last task has left the scheduler's queue."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from jobfit.formats.layout import Layout
from jobfit.queue.store import Store

TABLES = """
CREATE TABLE submissions (
    token TEXT PRIMARY KEY,
    cluster TEXT NOT NULL,
    environment INTEGER NOT NULL,
    size TEXT NOT NULL,
    attempts TEXT NOT NULL,
    standing TEXT NOT NULL,
    departures TEXT NOT NULL
) WITHOUT ROWID;
"""

Standing = Literal["unsent", "unsure", "accepted"]
"""`unsure` is stored before each call of the submit program. `unsent`: it was refused for the time being."""


class Departure(NamedTuple):
    """A task has stopped, as far as the scheduler's queue shows, and its attempt is still open.

    It is stored because the scheduler soon forgets why, and the next look may be another worker's.
    """

    noticed_at: float
    confirmed: bool = False
    """The scheduler says that it ended, and does not merely fail to list it."""
    cause: str | None = None
    reason: str = ""


class Sent(NamedTuple):
    token: str
    cluster: str
    environment: int
    size: Mapping[str, Any]
    attempts: Sequence[Sequence[int]]
    """The job and serial of each task."""
    standing: Standing = "unsure"
    departures: Mapping[int, Departure] = MappingProxyType({})
    """By position."""


def submission_folder(layout: Layout, token: str) -> str:
    return layout.own(f"submissions/{token}")


def save_submission(store: Store, sent: Sent) -> None:
    size, attempts, departures = (
        json.dumps(value, default=dict) for value in (sent.size, sent.attempts, sent.departures)
    )
    store.execute(
        f"REPLACE INTO submissions ({', '.join(Sent._fields)}) VALUES (?, ?, ?, ?, ?, ?, ?)",
        (sent.token, sent.cluster, sent.environment, size, attempts, sent.standing, departures),
    )


def forget_submission(store: Store, token: str) -> None:
    store.execute("DELETE FROM submissions WHERE token = ?", (token,))


def clusters_in_use(store: Store) -> set[str]:
    return {row[0] for row in store.execute("SELECT DISTINCT cluster FROM submissions")}


def submissions_to(store: Store, cluster: str) -> list[Sent]:
    rows = store.execute(f"SELECT {', '.join(Sent._fields)} FROM submissions WHERE cluster = ?", (cluster,))
    return [
        Sent(
            *(token, cluster, environment, json.loads(size), json.loads(attempts), standing),
            {int(position): Departure(*fields) for position, fields in json.loads(departures).items()},
        )
        for token, cluster, environment, size, attempts, standing, departures in rows
    ]


def jobs_to_kill(store: Store, cluster: str) -> set[int]:
    query = (
        "SELECT job FROM attempts INDEXED BY attempts_open CROSS JOIN jobs ON jobs.id = job"
        " WHERE outcome IS NULL AND cluster = ? AND kill_requested"
    )
    return {row[0] for row in store.execute(query, (cluster,))}
