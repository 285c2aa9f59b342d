"""How steps reach jobfit's own pilots: through a cluster's folder, with no network port and no database.

The worker opens an attempt and writes it to `offers/`. A pilot picks it up by renaming it into `claims/`,
under its own name. That only says where to look: as everywhere, it is winning the attempt's record that
allows a run, and the worker takes an offer back by winning that record itself.
"""

import contextlib
import json
import os
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jobfit.formats.codec import Format, TooNew, Undecodable, from_json, to_json
from jobfit.formats.orders import ORDER, Order
from jobfit.model.pilots import Demand
from jobfit.model.resources import Resources
from jobfit.system.files import names_in, remove_file, replace_file
from jobfit.system.nfs import fresh_name


class Ticket(NamedTuple):
    """The name of an offer's file, which lets a pilot read only the first of each lane."""

    lane: int
    priority: int
    job: int
    serial: int

    def __str__(self) -> str:
        return f"{self.lane}_{self.priority}_{self.job}_{self.serial}"


class Offer(NamedTuple):
    ticket: Ticket
    need: Resources
    environment: int
    time_s: float | None = None
    """This is how long a pilot must still have."""
    expected_s: float | None = None
    may_rerun: bool = False
    cpus_are_declared: bool = False
    is_trial: bool = False

    @property
    def demand(self) -> Demand:
        return Demand(self.need, 1, self.time_s)


_OFFER = Format("offer", Offer, version=2)
_NAME = re.compile(r"(\d+)_(-?\d+)_(\d+)_(\d+)(?:@(.+))?")


class Offers:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def migrate(self) -> None:
        """Renames the offers that format 2 stored, whose names began with `v2_`."""
        for folder in (f"{self.folder}/offers", f"{self.folder}/claims"):
            for name in (name for name in names_in(folder) if name.startswith("v2_")):
                with contextlib.suppress(FileNotFoundError):  # A pilot has just picked it up.
                    os.rename(f"{folder}/{name}", f"{folder}/{name.removeprefix('v2_')}")

    def publish(self, offer: Offer, order: Order) -> None:
        os.makedirs(f"{self.folder}/claims", 0o700, exist_ok=True)
        document = {**_OFFER.to_fields(offer), "order": ORDER.to_fields(order._replace(environment={}))}
        replace_file(self._path(offer.ticket), to_json(document).encode())

    def tickets(self) -> list[Ticket]:
        return list(self._list("offers"))

    def pickups(self) -> dict[Ticket, str]:
        """Returns each offer that was picked up, with the name of its pilot."""
        return self._list("claims")

    def read(self, ticket: Ticket, pilot: str | None = None) -> tuple[Offer, Order] | None:
        """Returns None if the offer is gone, or cannot be decoded."""
        try:
            with open(self._path(ticket, pilot), "rb") as file:
                fields = from_json(file.read())
            return _OFFER.from_fields(fields)._replace(ticket=ticket), ORDER.from_fields(fields["order"])
        except (OSError, Undecodable, TooNew, KeyError, TypeError):
            return None

    def pick_up(self, ticket: Ticket, pilot: str) -> bool:
        try:
            os.rename(self._path(ticket), self._path(ticket, pilot))
        except FileNotFoundError:
            # NFS reports an error for a rename that it made, if the first reply was lost.
            return os.path.exists(fresh_name(self._path(ticket, pilot)))
        return True

    def remove(self, ticket: Ticket, pilot: str | None = None) -> None:
        remove_file(self._path(ticket, pilot))

    def put_back(self, ticket: Ticket, pilot: str) -> None:
        os.rename(self._path(ticket, pilot), self._path(ticket))

    def publish_environment(self, environment_id: int, environment: Mapping[str, str]) -> None:
        if not os.path.exists(path := fresh_name(f"{self.folder}/environments/{environment_id}")):
            replace_file(path, json.dumps(dict(environment)).encode())

    def read_environment(self, environment_id: int) -> dict[str, str]:
        with open(fresh_name(f"{self.folder}/environments/{environment_id}"), "rb") as file:
            return dict(json.load(file))

    def keep_only_environments(self, environment_ids: Collection[int | None]) -> None:
        for name in {*filter(str.isdigit, names_in(f"{self.folder}/environments"))} - {
            *map(str, environment_ids)
        }:
            remove_file(f"{self.folder}/environments/{name}")

    def _path(self, ticket: Ticket, pilot: str | None = None) -> str:
        return f"{self.folder}/claims/{ticket}@{pilot}" if pilot else f"{self.folder}/offers/{ticket}"

    def _list(self, name: str) -> dict[Ticket, str]:
        found = (m.groups() for entry in names_in(f"{self.folder}/{name}") if (m := _NAME.fullmatch(entry)))
        return {
            Ticket(int(lane), int(priority), int(job), int(serial)): pilot
            for lane, priority, job, serial, pilot in found
        }
