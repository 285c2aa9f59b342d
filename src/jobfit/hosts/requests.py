"""Kill, hold, release and priority, for jobs of another host: a note in that host's inbox.

The owner acts on its notes before it starts anything. Until it has, every other host applies them to its
copies, so all see the change at once, also while the owner is down.
"""

from collections.abc import Iterable
from typing import Literal

from jobfit.hosts import inbox
from jobfit.model.ids import ranges_of
from jobfit.model.states import UNFINISHED, UNSUCCESSFUL, State
from jobfit.queue import control
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import OWN, Selection, select_ids
from jobfit.queue.lifecycle import request_kill
from jobfit.queue.sharing.peers import Peer, known_peers

Verb = Literal["kill", "hold", "release", "priority"]
CONTROL = "control"


def request(store: Store, verb: Verb, selection: Selection, priority: int = 0) -> int:
    """Applies the verb to the selected jobs of every host, and returns how many changed."""
    states: tuple[State, ...] = (*UNFINISHED, *(UNSUCCESSFUL if verb == "priority" else ("blocked",)))
    for host in known_peers(store) if store.layout.is_shared else ():
        # A note names its jobs one by one, or it would also catch those that are submitted later.
        if ids := select_ids(store, selection._replace(states=states, owner=host)):
            body = {"verb": verb, "ranges": ranges_of(ids), "priority": priority}
            inbox.post(store.layout, host, CONTROL, body)
    return _change(store, verb, selection, priority)


def obey_notes(store: Store) -> bool:
    """Applies new requests from the inbox, and tells whether there were any. `publish` discards them."""
    obeyed, notes = obeyed_notes(store), inbox.notes(store.layout, CONTROL)
    new = [note for note in notes if note.name not in obeyed]
    _apply(store, new, OWN)
    if (names := [note.name for note in notes]) != obeyed:
        store.set_meta("obeyed", names)
    return bool(new)


def obeyed_notes(store: Store) -> list[str]:
    return list(store.get_meta("obeyed") or ())


def replay_notes(store: Store, peer: Peer, copies_are_new: bool) -> Peer:
    waiting = inbox.notes(store.layout._replace(host=peer.name), CONTROL)
    notes = [note for note in waiting if note.name not in peer.presence.notes]
    if copies_are_new or any(note.name not in peer.replayed for note in notes):
        _apply(store, notes, peer.name)
    return peer._replace(replayed=[note.name for note in notes])


def _apply(store: Store, notes: Iterable[inbox.Note], owner: str) -> None:
    for body in (note.body for note in notes):
        ranges = [(first, last) for first, last in body["ranges"]]
        _change(store, body["verb"], Selection(ranges, owner=owner), body["priority"])


def _change(store: Store, verb: Verb, selection: Selection, priority: int) -> int:
    if verb == "kill":
        return request_kill(store, selection)
    if verb == "priority":
        return control.set_priority(store, selection, priority)
    return control.set_held(store, selection, verb == "hold") if verb in ("hold", "release") else 0
