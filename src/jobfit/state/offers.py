"""How steps reach jobfit's own pilots: through a cluster's folder, with no network port and no database.

The worker opens an attempt and writes it to `offers/`. A pilot claims it by renaming it into `claims/`, under
its own name. A claim only says where to look: as everywhere, it is winning the attempt's record that allows
a run, and the worker takes an offer back by winning that record itself.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from jobfit.keeper.files import names_in, remove_file, replace_file
from jobfit.keeper.order import Order
from jobfit.keeper.records import read_record, void_attempt
from jobfit.model.pilots import Demand, Shape
from jobfit.settings.config import LOCAL
from jobfit.state.attempts import Attempt, open_attempts
from jobfit.state.outcomes import close_attempt
from jobfit.state.pilots import known_fields
from jobfit.state.store import Store
from jobfit.state.submissions import clusters_in_use, submissions_to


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
        document = {**offer._asdict(), "order": order._replace(environment={})._asdict()}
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
        return offer, Order(**known_fields(Order, fields["order"]))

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


def offered_attempts(store: Store) -> list[Attempt]:
    """The open attempts on clusters, less those that went to a scheduler as jobs of their own."""
    sent = (each for cluster in clusters_in_use(store) for each in submissions_to(store, cluster))
    plain = {(job, serial) for each in sent for job, serial in each.attempts}
    return [a for a in open_attempts(store) if a.cluster != LOCAL and (a.job, a.serial) not in plain]


def withdraw(store: Store, job_id: int, serial: int) -> bool:
    """Takes an offer back, and its step waits again. False if a keeper has won the record."""
    path = store.layout.record(job_id, serial)
    void_attempt(path, "withdrawn", store.layout.host_name)
    record = read_record(path)
    if record and record.void:
        close_attempt(store, job_id, serial, record)
    return bool(record and record.void)


def priorities_of_open_jobs(store: Store, cluster: str) -> dict[int, int]:
    query = (
        "SELECT job, priority FROM attempts INDEXED BY attempts_open CROSS JOIN jobs ON jobs.id = job"
        " WHERE outcome IS NULL AND cluster = ?"
    )
    return dict(store.execute(query, (cluster,)))


def _ticket(name: str) -> Ticket:
    return Ticket(*map(int, name.split("_")))
