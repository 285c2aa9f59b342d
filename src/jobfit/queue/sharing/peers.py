"""What this host knows of the other hosts that share its state directory."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from jobfit.formats.codec import decode, encode, from_json, to_json
from jobfit.formats.layout import is_allocation
from jobfit.formats.records import read_record
from jobfit.model.plan import EMPTY
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection

HEARTBEAT_S = 5.0
_SILENCE_S = 30.0
ALLOCATION_SILENCE_S = 300.0
_OPEN_ATTEMPTS = (
    "FROM attempts INDEXED BY attempts_open JOIN jobs ON id = job WHERE outcome IS NULL AND +owner = ?"
)

WorkerState = Literal["running", "draining", "stopped", "not-responding"]


class Presence(NamedTuple):
    """The heartbeat that a host publishes: the state of its worker, its pool and its lanes."""

    at: float = 0.0
    worker: WorkerState = "stopped"
    pid: int | None = None
    pool: Mapping[str, Any] | None = None
    lanes: Mapping[str, Sequence[str | None]] = EMPTY
    """The reason and the detail for which each lane's jobs wait."""
    notes: Sequence[str] = ()
    """The names of the requests in its inbox that it has acted on."""
    has_ended: bool = False
    """The host is an allocation, and the scheduler has since told this host that it is over."""


class Peer(NamedTuple):
    name: str
    birth: str = ""
    seen: int = 0
    presence: Presence = Presence()
    replayed: Sequence[str] = ()
    problem: str | None = None
    """Why its view could not be read."""

    @property
    def age_s(self) -> float:
        return max(0.0, time.time() - self.presence.at)

    @property
    def worker(self) -> WorkerState:
        """Guesses its worker's state from the heartbeat's age. Nothing that must be right may rest on it."""
        is_silent = self.presence.worker != "stopped" and (self.age_s > _SILENCE_S or self.is_over)
        return "not-responding" if is_silent else self.presence.worker

    @property
    def is_away(self) -> bool:
        return self.worker in ("stopped", "not-responding")

    @property
    def is_over(self) -> bool:
        """Tells whether the host is an allocation that has ended, or has been silent for too long."""
        return is_allocation(self.name) and (self.presence.has_ended or self.age_s > ALLOCATION_SILENCE_S)


def known_peers(store: Store) -> dict[str, Peer]:
    return {
        name: Peer(name, birth, seen, presence_from_json(presence), json.loads(replayed), problem)
        for name, birth, seen, presence, replayed, problem in store.execute("SELECT * FROM peers")
    }


def save_peer(store: Store, peer: Peer) -> None:
    row = (peer.name, peer.birth, peer.seen, presence_to_json(peer.presence), json.dumps(peer.replayed))
    store.execute("REPLACE INTO peers VALUES (?, ?, ?, ?, ?, ?)", (*row, peer.problem))


def meet(store: Store, name: str) -> None:
    """Adds a host to the known ones. Its name may turn up in a record before it has published anything."""
    store.execute("INSERT OR IGNORE INTO peers VALUES (?, '', 0, '{}', '[]', NULL)", (name,))


def forget_retired(store: Store, name: str) -> None:
    """Removes a host whose folder is gone from the known ones, once none of its jobs is left here."""
    store.execute(
        "DELETE FROM peers WHERE name = ?1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE owner = ?1)", (name,)
    )


def waiting_on(store: Store, peer: Peer, selection: Selection, most: int) -> list[int]:
    """Returns the host's jobs that need only a worker to start."""
    ids: list[int] = []
    for condition, values in selection.clauses():
        query = (
            f"SELECT id FROM jobs INDEXED BY jobs_of_peers WHERE {condition} AND owner = ?"
            " AND state = 'waiting' AND closed_gates = 0 AND NOT in_flight LIMIT ?"
        )
        ids += [row[0] for row in store.execute(query, (*values, peer.name, most - len(ids)))]
    return ids


def jobs_to_follow(store: Store, peer: Peer) -> list[int]:
    """Returns the host's jobs with an open attempt whose record this host should read for itself.

    A worker that runs knows more of its cluster attempts than their records say, so those are left to it.
    """
    query = f"SELECT job {_OPEN_ATTEMPTS} AND (? OR kill_requested OR backend = 'local')"
    return [row[0] for row in store.execute(query, (peer.name, peer.is_away))]


def never_started(store: Store, peer: Peer) -> list[int]:
    """Returns the host's jobs whose open attempt is with no scheduler or pilot, and shows no record."""
    query = f"SELECT job, attempts.serial {_OPEN_ATTEMPTS} AND NOT kill_requested AND cluster_id IS NULL"
    rows = store.execute(query, (peer.name,)).fetchall()
    return [job_id for job_id, serial in rows if not read_record(store.layout.record(job_id, serial))]


def presence_to_json(presence: Presence) -> str:
    return to_json(encode(presence))


def presence_from_json(text: str) -> Presence:
    return decode(Presence, from_json(text))
