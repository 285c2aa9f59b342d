"""Gives a name that several hosts may ask for at once, such as a `--unique` key, one winner.

`claims/NAME/` holds numbered files, each created exclusively, as records are. A claim says up to which change
its host must have been heard. A host may take the next number only once it has heard that much, so it knows
every batch that has the name.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobfit.formats.codec import Format, Undecodable
from jobfit.hosts import views
from jobfit.hosts.sync import exchange, publish
from jobfit.model.errors import UnavailableError
from jobfit.queue.db.store import Store, explained_errors
from jobfit.queue.sharing import changes
from jobfit.queue.sharing.peers import known_peers
from jobfit.system.files import create_exclusively, names_in, remove_file, replace_file

_PATIENCE_S = 90.0  # NFS may hide a new file for a minute.
_PAUSE_S = 0.05
_MOST_KEPT = 1000


class Claim(NamedTuple):
    host: str
    birth: str
    change: int
    at: float


_CLAIM = Format("claim", Claim)


class ClaimLost(Exception):
    """Another host was first. Nothing was stored, so try again."""


class Claims:
    def __init__(self, store: Store, names: Sequence[str]) -> None:
        """Waits until this host has heard of the latest claim to each name."""
        self._store = store
        self._won: list[str] = []
        digests = (hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:32] for name in names)
        with explained_errors(store.layout):
            self._latest = {
                folder: self._hear(folder) for folder in (f"{store.layout.root}/claims/{d}" for d in digests)
            }

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self._store.transaction():
                yield
        except BaseException:
            for path in self._won:  # Nobody must wait for a change that was undone.
                with contextlib.suppress(OSError):
                    replace_file(path, self._claim(0))
            raise
        with contextlib.suppress(UnavailableError, OSError):  # The jobs are stored, and a later try follows.
            publish(self._store)

    def win(self) -> None:
        """Claims every name, or raises ClaimLost. Call it last in the transaction."""
        claim = self._claim(changes.last_change(self._store))
        for folder, latest in self._latest.items():
            if (descriptor := create_exclusively(path := f"{folder}/{latest + 1}", claim)) is None:
                raise ClaimLost
            os.close(descriptor)
            self._won.append(path)
            remove_file(f"{folder}/{latest - _MOST_KEPT}")

    def _claim(self, change: int) -> bytes:
        store = self._store
        return _CLAIM.dumps(
            Claim(store.layout.host, changes.birth(store) or "", change, time.time())
        ).encode()

    def _hear(self, folder: str) -> int:
        """Waits until this host has caught up with every claim to a name, and returns the last number."""
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            latest = max(map(int, filter(str.isdecimal, names_in(folder))), default=0)
            if not (unheard := self._unheard(folder, latest)):
                return latest
            if time.monotonic() > deadline or time.time() - unheard[1].at > _PATIENCE_S:
                raise UnavailableError(
                    f"{unheard[1].host} was submitting the same --unique key or --out, and has not said what"
                    f" came of it. Run `jobfit status` there. If that does not help, remove {unheard[0]}."
                )
            time.sleep(_PAUSE_S)
            exchange(self._store)

    def _unheard(self, folder: str, latest: int) -> tuple[str, Claim] | None:
        """Finds a claim whose change this host has yet to copy, among the last claim of each other host."""
        layout, peers = self._store.layout, known_peers(self._store)
        hosts = set(views.other_hosts(layout))
        for number in range(latest, max(0, latest - _MOST_KEPT), -1):
            if not hosts:
                break
            try:
                claim = _CLAIM.read(path := f"{folder}/{number}")
            except (FileNotFoundError, Undecodable):
                continue
            if claim.host in hosts and claim.change:
                hosts.remove(claim.host)
                peer = peers.get(claim.host)
                if peer and peer.birth == claim.birth:
                    is_heard = peer.seen >= claim.change
                else:  # Its database may have been replaced since.
                    is_heard = bool(peer and peer.presence.at > claim.at)
                if not is_heard:
                    return path, claim
        return None
