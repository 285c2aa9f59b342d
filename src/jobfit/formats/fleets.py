"""What this host knows of a cluster's pilots. It is kept in files, since nodes never open the database.

    hosts/NAME/pilots/CLUSTER/
        fleet.json        the pilots that were submitted, and how each partition is faring
        offers/ claims/ environments/    the steps for jobfit's own pilots (see `offers`)
        TOKEN/            one job array: its submit file and logs, its spec, and each pilot's status
        lent-ID/          the spec and the status of a machine that `worker --join` lends
        spent/            what each pilot has held (see `spending`)

A status file is created exclusively, so it has one winner: the pilot, or whoever dismisses it before it
starts. Cancelling a pending pilot can therefore never hit one that has just begun a step.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from jobfit.formats.codec import Format, Undecodable
from jobfit.formats.layout import Layout
from jobfit.model.departures import Departure
from jobfit.model.errors import UnavailableError
from jobfit.model.plan import EMPTY
from jobfit.model.resources import Resources
from jobfit.system.files import create_exclusively, names_in, replace_file

SPEC_FILE = "brief.json"
LOAN_PREFIX = "lent-"
LOAN_BEAT_S = 5.0


class Pilot(NamedTuple):
    token: str
    position: int
    partition: str
    shape: Resources
    id: str | None = None
    """It is None until the scheduler has acknowledged the pilot."""
    state: Literal["pending", "running", "leaving", "ended"] = "pending"
    """`leaving`: it is being cancelled. `ended`: it is kept until its steps have been accounted for."""
    reason: str = ""
    """It is in the scheduler's own words."""
    cause: str | None = None
    since: float = 0.0
    """This is when it was first seen in this state."""
    unneeded_since: float | None = None
    proven: bool = False
    """It has shown that its partition works."""
    departure: Departure | None = None

    @property
    def name(self) -> str:
        return f"{self.token}.{self.position}"


class Health(NamedTuple):
    """How a partition is faring."""

    settings: int = 0
    """This is a checksum, since a change of settings is a reason to try again."""
    failures: int = 0
    """This counts the failures since a pilot last worked."""
    cause: str | None = None
    paused_until: float | None = None
    launched: int = 0


class Fleet(NamedTuple):
    cluster: str
    pilots: Sequence[Pilot] = ()
    health: Mapping[str, Health] = EMPTY
    environment: int | None = None
    """It is the latest submitter's, and finds the scheduler's programs."""
    trouble: str | None = None
    """This is what kept the last round from the scheduler."""
    round_at: float = 0.0

    def count_in(self, partition: str, state: str) -> int:
        return sum(pilot.partition == partition and pilot.state == state for pilot in self.pilots)


class PilotStatus(NamedTuple):
    """What a pilot says of itself."""

    free: Resources = Resources()
    steps: int = 0
    """This counts the steps that it has started."""
    ending: str | None = None
    failed: bool = False
    dismissed: bool = False
    beat: int = 0
    """A machine that is lent counts this up, since no scheduler can tell whether it is still there."""


class PilotSpec(NamedTuple):
    """What the pilots of one array are told."""

    partition: str
    shape: Resources
    least: Resources
    most: Resources
    lifetime_s: float
    retire_s: float
    idle_exit_s: float
    setup: Sequence[str] = ()
    payload: str | None = None
    payload_folder: str = "/"
    gpu_resource: str = "gpu"


_FLEET = Format("list of pilots", Fleet, version=2)
_SPEC = Format("pilot's specification", PilotSpec, version=2)
_STATUS = Format("pilot's status", PilotStatus)


def fleet_folder(layout: Layout, cluster: str) -> str:
    name = "".join(c if c.isascii() and (c.isalnum() or c in "_-") else f"+{ord(c):x}+" for c in cluster)
    return layout.own(f"pilots/{name}")


def load_fleet(layout: Layout, cluster: str) -> Fleet:
    return _read_fleet(fleet_folder(layout, cluster)) or Fleet(cluster)


def all_fleets(layout: Layout) -> list[Fleet]:
    names = sorted(names_in(layout.own("pilots")))
    return [fleet for name in names if (fleet := _read_fleet(layout.own(f"pilots/{name}")))]


def save_fleet(layout: Layout, fleet: Fleet) -> None:
    """Saves the fleet durably, so that no pilot is submitted that a later round would not know of."""
    replace_file(
        f"{fleet_folder(layout, fleet.cluster)}/fleet.json", _FLEET.dumps(fleet).encode(), durable=True
    )


@contextlib.contextmanager
def fleet_lock(layout: Layout, cluster: str, wait: bool = True) -> Iterator[bool]:
    """Locks a cluster's fleet. It yields False if another round holds it, and `wait` is off."""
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


def write_spec(array_folder: str, spec: PilotSpec) -> None:
    replace_file(f"{array_folder}/{SPEC_FILE}", _SPEC.dumps(spec).encode())


def read_spec(array_folder: str) -> PilotSpec:
    return _SPEC.read(f"{array_folder}/{SPEC_FILE}")


def win_status(array_folder: str, position: int, status: PilotStatus) -> bool:
    descriptor = create_exclusively(f"{array_folder}/note-{position}", _STATUS.dumps(status).encode())
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is not None


def write_status(array_folder: str, position: int, status: PilotStatus) -> None:
    replace_file(f"{array_folder}/note-{position}", _STATUS.dumps(status).encode())


def read_status(array_folder: str, position: int) -> PilotStatus | None:
    try:
        return _STATUS.read(f"{array_folder}/note-{position}")
    except (OSError, Undecodable):
        return None


def _read_fleet(folder: str) -> Fleet | None:
    try:
        return _FLEET.read(f"{folder}/fleet.json")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except Undecodable as error:
        trouble = (
            f"{folder}/fleet.json is damaged ({error}). Cancel this cluster's pilots, then delete the file."
        )
        raise UnavailableError(trouble) from None
