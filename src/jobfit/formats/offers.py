"""The files through which steps reach jobfit's own pilots."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jobfit.formats.fleets import known_fields
from jobfit.formats.orders import ORDER, Order
from jobfit.model.pilots import Demand, Shape
from jobfit.system.files import names_in, remove_file, replace_file


class Ticket(NamedTuple):
    """The name of an offer's file, which lets a pilot read only the first of each lane."""

    lane: int
    priority: int
    job: int
    serial: int

    def __str__(self) -> str:
        return "_".join(map(str, self))


class Offer(NamedTuple):
    ticket: Ticket
    need: Shape
    environment: int
    time_s: float | None = None
    """How long a pilot must still have."""
    expected_s: float | None = None
    may_rerun: bool = False
    cpus_are_declared: bool = False

    @property
    def demand(self) -> Demand:
        return Demand(self.need, 1, self.time_s)


class Offers:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def publish(self, offer: Offer, order: Order) -> None:
        os.makedirs(f"{self.folder}/claims", 0o700, exist_ok=True)
        document = {**offer._asdict(), "order": ORDER.to_fields(order._replace(environment={}))}
        replace_file(self._path(offer.ticket), json.dumps(document, default=dict).encode())

    def tickets(self) -> list[Ticket]:
        return [_ticket(name) for name in self._list("offers") if not name.endswith(".draft")]

    def claims(self) -> dict[Ticket, str]:
        """With the pilot that made each."""
        names = (name.partition("@") for name in self._list("claims"))
        return {_ticket(ticket): pilot for ticket, _, pilot in names}

    def read(self, ticket: Ticket, pilot: str | None = None) -> tuple[Offer, Order] | None:
        try:
            with open(self._path(ticket, pilot), "rb") as file:
                fields = json.load(file)
        except (OSError, ValueError):
            return None
        offer = Offer(**known_fields(Offer, {**fields, "ticket": ticket, "need": Shape(*fields["need"])}))
        return offer, ORDER.from_fields(fields["order"])

    def claim(self, ticket: Ticket, pilot: str) -> bool:
        try:
            os.rename(self._path(ticket), self._path(ticket, pilot))
        except FileNotFoundError:
            # NFS reports an error for a rename that it made, if the first reply was lost.
            return os.path.exists(self._path(ticket, pilot))
        return True

    def remove(self, ticket: Ticket, pilot: str | None = None) -> None:
        remove_file(self._path(ticket, pilot))

    def put_back(self, ticket: Ticket, pilot: str) -> None:
        os.rename(self._path(ticket, pilot), self._path(ticket))

    def publish_environment(self, environment_id: int, environment: Mapping[str, str]) -> None:
        if not os.path.exists(path := f"{self.folder}/environments/{environment_id}"):
            replace_file(path, json.dumps(dict(environment)).encode())

    def read_environment(self, environment_id: int) -> dict[str, str]:
        with open(f"{self.folder}/environments/{environment_id}", "rb") as file:
            return dict(json.load(file))

    def keep_only_environments(self, environment_ids: Collection[int | None]) -> None:
        for name in {*self._list("environments")} - {*map(str, environment_ids)}:
            remove_file(f"{self.folder}/environments/{name}")

    def _path(self, ticket: Ticket, pilot: str | None = None) -> str:
        return f"{self.folder}/claims/{ticket}@{pilot}" if pilot else f"{self.folder}/offers/{ticket}"

    def _list(self, name: str) -> list[str]:
        return [entry for entry in names_in(f"{self.folder}/{name}") if entry[0].isdigit()]


def _ticket(name: str) -> Ticket:
    return Ticket(*map(int, name.split("_")))
