"""What this host knows of the other hosts that share its state directory."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from jobfit.formats.codec import decode, encode, from_json, to_json
from jobfit.formats.layout import is_allocation
from jobfit.model.plan import EMPTY
from jobfit.queue.db.store import Store

HEARTBEAT_S = 5.0
_SILENCE_S = 30.0
ALLOCATION_SILENCE_S = 300.0

WorkerState = Literal["running", "draining", "stopped", "not-responding"]


class Presence(NamedTuple):
    """What a host says of itself."""

    at: float = 0.0
    worker: WorkerState = "stopped"
    pid: int | None = None
    pool: Mapping[str, Any] | None = None
    lanes: Mapping[str, Sequence[str | None]] = EMPTY
    """The reason and the detail for which each lane's jobs wait."""
    notes: Sequence[str] = ()
    """Those in its inbox that it has acted on."""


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
        """A guess, from files and two clocks. Nothing that must not go wrong may rest on it."""
        is_silent = self.presence.worker != "stopped" and self.age_s > _SILENCE_S
        return "not-responding" if is_silent else self.presence.worker

    @property
    def is_away(self) -> bool:
        return self.worker in ("stopped", "not-responding")

    @property
    def is_over(self) -> bool:
        """It is an allocation that seems to have ended."""
        return is_allocation(self.name) and self.age_s > ALLOCATION_SILENCE_S


def known_peers(store: Store) -> dict[str, Peer]:
    return {
        name: Peer(name, birth, seen, presence_from_json(presence), json.loads(replayed), problem)
        for name, birth, seen, presence, replayed, problem in store.execute("SELECT * FROM peers")
    }


def save_peer(store: Store, peer: Peer) -> None:
    row = (peer.name, peer.birth, peer.seen, presence_to_json(peer.presence), json.dumps(peer.replayed))
    store.execute("REPLACE INTO peers VALUES (?, ?, ?, ?, ?, ?)", (*row, peer.problem))


def meet(store: Store, name: str) -> None:
    """A host may win a record before it has published anything."""
    store.execute("INSERT OR IGNORE INTO peers VALUES (?, '', 0, '{}', '[]', NULL)", (name,))


def forget_retired(store: Store, name: str) -> None:
    """A host whose folder is gone, once no job of its is left here."""
    store.execute(
        "DELETE FROM peers WHERE name = ?1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE owner = ?1)", (name,)
    )


def presence_to_json(presence: Presence) -> str:
    return to_json(encode(presence))


def presence_from_json(text: str) -> Presence:
    return decode(Presence, from_json(text))
