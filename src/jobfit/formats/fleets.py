"""What this host knows of a cluster's pilots. It is kept in files, since nodes never open the database.

    hosts/NAME/pilots/CLUSTER/
        fleet.json        the pilots that were submitted, and how each partition is faring
        offers/ claims/ environments/    the steps for jobfit's own pilots (see `state.offers`)
        TOKEN/            one submission: its submit file and logs, its brief, and a note from each pilot

A pilot's note is created exclusively, so it has one winner: the pilot, or whoever dismisses it before it
starts. Cancelling a pending pilot can therefore never hit one that has just begun a step.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from jobfit.formats.layout import Layout
from jobfit.model.errors import UnavailableError
from jobfit.model.pilots import Shape
from jobfit.model.plan import EMPTY
from jobfit.system.files import create_exclusively, replace_file, sync_path

VERSION = 1
BRIEF_FILE = "brief.json"


class Pilot(NamedTuple):
    token: str
    position: int
    partition: str
    shape: Shape
    id: str | None = None
    """None until the scheduler has acknowledged it."""
    state: Literal["pending", "running", "leaving", "ended"] = "pending"
    """`leaving`: it is being cancelled. `ended`: it is kept until its steps have been accounted for."""
    reason: str = ""
    """In the scheduler's words."""
    cause: str | None = None
    since: float = 0.0
    """When it was first seen in this state."""
    missing_since: float | None = None
    unneeded_since: float | None = None
    proven: bool = False
    """It has shown that its partition works."""

    @property
    def name(self) -> str:
        return f"{self.token}.{self.position}"


class Health(NamedTuple):
    """Of a partition."""

    settings: int = 0
    """A checksum. A change of settings is a reason to try again."""
    failures: int = 0
    """In a row."""
    cause: str | None = None
    paused_until: float | None = None
    launched: int = 0


class Fleet(NamedTuple):
    cluster: str
    pilots: Sequence[Pilot] = ()
    health: Mapping[str, Health] = EMPTY
    environment: int | None = None
    """That of the latest submitter, which finds the scheduler's programs."""
    trouble: str | None = None
    """What kept the last round from the scheduler."""
    round_at: float = 0.0

    def count_in(self, partition: str, state: str) -> int:
        return sum(pilot.partition == partition and pilot.state == state for pilot in self.pilots)


class Note(NamedTuple):
    """What a pilot says of itself."""

    room: Sequence[int] = (0, 0, 0, 0)
    steps: int = 0
    """How many it has started."""
    ending: str | None = None
    failed: bool = False
    dismissed: bool = False


class Brief(NamedTuple):
    """What the pilots of one submission are told."""

    partition: str
    shape: Sequence[int]
    least: Sequence[int]
    most: Sequence[int]
    lifetime_s: float
    retire_s: float
    idle_exit_s: float
    setup: Sequence[str] = ()
    payload: str | None = None
    payload_folder: str = "/"


def fleet_folder(layout: Layout, cluster: str) -> str:
    name = "".join(c if c.isascii() and (c.isalnum() or c in "_-") else f"+{ord(c):x}+" for c in cluster)
    return layout.own(f"pilots/{name}")


def load_fleet(layout: Layout, cluster: str) -> Fleet:
    return _read_fleet(layout, fleet_folder(layout, cluster)) or Fleet(cluster)


def all_fleets(layout: Layout) -> list[Fleet]:
    try:
        names = sorted(os.listdir(layout.own("pilots")))
    except FileNotFoundError:
        return []
    return [fleet for name in names if (fleet := _read_fleet(layout, layout.own(f"pilots/{name}")))]


def save_fleet(layout: Layout, fleet: Fleet) -> None:
    """Durably, so that no pilot is submitted that a later round would not know of."""
    document = {
        "version": VERSION,
        **fleet._asdict(),
        "pilots": [pilot._asdict() for pilot in fleet.pilots],
        "health": {name: health._asdict() for name, health in fleet.health.items()},
    }
    folder = fleet_folder(layout, fleet.cluster)
    replace_file(f"{folder}/fleet.new", json.dumps(document).encode())
    sync_path(f"{folder}/fleet.new")
    os.replace(f"{folder}/fleet.new", f"{folder}/fleet.json")
    sync_path(folder)


@contextlib.contextmanager
def fleet_lock(layout: Layout, cluster: str, wait: bool = True) -> Iterator[bool]:
    """Gives False if another round holds it, and this one does not wait."""
    os.makedirs(layout.own("pilots"), 0o700, exist_ok=True)
    os.makedirs(folder := fleet_folder(layout, cluster), 0o700, exist_ok=True)
    with open(f"{folder}/lock", "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            held = False
        else:
            held = True
        yield held


def write_brief(submission_folder: str, brief: Brief) -> None:
    replace_file(f"{submission_folder}/{BRIEF_FILE}", json.dumps(brief._asdict()).encode())


def read_brief(submission_folder: str) -> Brief:
    with open(f"{submission_folder}/{BRIEF_FILE}", "rb") as file:
        return Brief(**known_fields(Brief, json.load(file)))


def win_note(submission_folder: str, position: int, note: Note) -> bool:
    descriptor = create_exclusively(f"{submission_folder}/note-{position}", _encode(note))
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is not None


def write_note(submission_folder: str, position: int, note: Note) -> None:
    replace_file(f"{submission_folder}/note-{position}", _encode(note))


def read_note(submission_folder: str, position: int) -> Note | None:
    try:
        with open(f"{submission_folder}/note-{position}", "rb") as file:
            return Note(**known_fields(Note, json.load(file)))
    except (OSError, ValueError):
        return None


def known_fields(kind: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """A pilot may outlive an upgrade, so each side passes over what the other has added."""
    return {name: fields[name] for name in kind._fields if name in fields}


def _encode(note: Note) -> bytes:
    return json.dumps(note._asdict()).encode()


def _read_fleet(layout: Layout, folder: str) -> Fleet | None:
    try:
        with open(f"{folder}/fleet.json", "rb") as file:
            document = json.load(file)
        if document["version"] > VERSION:
            raise layout.too_new(document["version"], VERSION)
        pilots = [Pilot(**{**fields, "shape": Shape(*fields["shape"])}) for fields in document["pilots"]]
        health = {name: Health(**fields) for name, fields in document["health"].items()}
        return Fleet(**known_fields(Fleet, {**document, "pilots": pilots, "health": health}))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError) as error:
        trouble = (
            f"{folder}/fleet.json is damaged ({error!r}). Cancel this cluster's pilots, then delete the file."
        )
        raise UnavailableError(trouble) from None
