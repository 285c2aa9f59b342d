"""The worker's traffic with shared storage, which can be slow. It runs in a thread, with no database."""

import contextlib
import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from jobfit.backends.remote.records import read_records
from jobfit.formats.fleets import Pilot
from jobfit.formats.layout import Layout
from jobfit.formats.offers import Offer, Offers, Ticket
from jobfit.formats.orders import Order
from jobfit.formats.records import Record, request_stop

Key = tuple[int, int]
"""An attempt is known by its job and its serial."""


class News(NamedTuple):
    records: Mapping[Key, Record]
    pickups: Mapping[Key, str]
    """They are listed after the records have been read."""
    took_s: float = 0.0
    failure: str | None = None


def sync_offers(
    offers: Offers,
    new: Sequence[tuple[Offer, Order]],
    open_records: Mapping[Key, str],
    environments_in_use: Collection[int | None],
) -> News:
    """Publishes the new offers, removes what is left of closed ones, and reads how the open ones stand."""
    try:
        for offer, order in new:
            offers.publish_environment(offer.environment, order.environment)
            offers.publish(offer, order)
        began = time.monotonic()
        records = read_records(open_records)
        for ticket in _closed(offers.tickets(), open_records):
            offers.remove(ticket)
        pickups = offers.pickups()
        took_s = time.monotonic() - began
        for ticket in _closed(pickups, open_records):
            offers.remove(ticket, pickups.pop(ticket))
        if not open_records:
            offers.keep_only_environments(environments_in_use)
    except OSError as error:
        return News({}, {}, failure=f"cannot use {error.filename or offers.folder}: {error.strerror}")
    return News(records, {key_of(ticket): pilot for ticket, pilot in pickups.items()}, took_s)


def stop_orphaned_steps(layout: Layout, offers: Offers, pilots: Collection[Pilot]) -> set[str]:
    """Tells the steps of ended pilots to stop. Returns the tokens of those that live or have steps."""
    ended = {pilot.name: pilot.token for pilot in pilots if pilot.state == "ended"}
    needed = {pilot.token for pilot in pilots if pilot.name not in ended}
    for ticket, name in offers.pickups().items() if ended else ():
        if name in ended:
            needed.add(ended[name])
            with contextlib.suppress(FileNotFoundError):
                request_stop(layout.record(ticket.job, ticket.serial), "terminated")
    return needed


def key_of(ticket: Ticket) -> Key:
    return ticket.job, ticket.serial


def _closed(tickets: Collection[Ticket], open_keys: Collection[Key]) -> list[Ticket]:
    return [ticket for ticket in tickets if key_of(ticket) not in open_keys]
