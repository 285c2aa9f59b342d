"""Which job of a cluster is its worker, kept under hosts/CLUSTER.worker-job/roster.

Every change is a new numbered file, created exclusively by someone who has read the one before. So all
machines agree on one history, whatever their caches hide, and only one job at a time opens the database.
"""

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jobfit.formats.codec import Format, Undecodable
from jobfit.formats.layout import Layout
from jobfit.model.departures import Departure
from jobfit.model.errors import UnavailableError
from jobfit.model.plan import EMPTY
from jobfit.system.files import create_exclusively, names_in, remove_file

_MOST_KEPT = 1000
_PATIENCE_S = 90.0  # NFS may hide a new file for a minute.


class Shift(NamedTuple):
    """One job that is, or will be, the worker."""

    token: str
    sent_at: float
    limit_s: float
    id: str | None = None
    reason: str = ""
    """This is why it is pending, in the scheduler's words."""
    began_at: float | None = None
    departure: Departure | None = None


class WorkerCall(NamedTuple):
    """A host's call for the worker: it has published work, up to this change."""

    birth: str
    change: int
    at: float


class Roster(NamedTuple):
    on_duty: Shift | None = None
    successor: Shift | None = None
    calls: Mapping[str, WorkerCall] = EMPTY
    """They are cleared when a worker that has heard them all leaves with nothing to do."""
    asked_at: float = 0.0
    failures: int = 0
    """This many shifts in a row have ended without a word."""
    trouble: str | None = None


_ROSTER = Format("roster", Roster)
_seen: dict[str, int] = {}


def read_roster(layout: Layout) -> Roster:
    """Returns the roster, which may be out of date. The layout is that of the worker's host."""
    return _read(layout, _latest(layout))


def change_roster(layout: Layout, change: Callable[[Roster], Roster]) -> Roster:
    """Applies `change`, again if someone else was first, and returns the roster that stands."""
    number, deadline = _latest(layout), time.monotonic() + _PATIENCE_S
    while True:
        try:
            old = _read(layout, number)
        except FileNotFoundError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
            number = max(number, _latest(layout))
            continue
        if (new := change(old)) == old:
            return old
        number += 1
        text = _ROSTER.dumps(new).encode()
        if (descriptor := create_exclusively(layout.own(f"roster/{number}"), text, durable=True)) is not None:
            os.close(descriptor)
            _seen[layout.own("roster")] = number
            remove_file(layout.own(f"roster/{number - _MOST_KEPT}"))
            return new


def _latest(layout: Layout) -> int:
    """Returns the newest roster's number, which is never below one that this process has written."""
    listed = map(int, filter(str.isdecimal, names_in(folder := layout.own("roster"))))
    known = _seen.get(folder, 0)
    return max(*listed, 0, known if os.path.exists(f"{folder}/{known}") else 0)


def _read(layout: Layout, number: int) -> Roster:
    try:
        return _ROSTER.read(layout.own(f"roster/{number}")) if number else Roster()
    except Undecodable as error:
        raise UnavailableError(
            f"{layout.own('roster')} is damaged ({error}). Cancel the worker's job, then delete that folder."
        ) from None
