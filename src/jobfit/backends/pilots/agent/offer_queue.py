"""A pilot's view of the offers: the first one of each lane that suits it."""

from typing import NamedTuple

from jobfit.formats.fleets import PilotSpec
from jobfit.formats.offers import Offer, Offers, Ticket
from jobfit.formats.orders import Order
from jobfit.model.pilots import Bounds, room_of
from jobfit.policy.provisioning import has_time_for

_LISTING_LASTS_S = 0.1


class QueuedOffer(NamedTuple):
    offer: Offer
    order: Order
    since: float
    """This is when it came to the front."""


class OfferQueue:
    def __init__(self, offers: Offers, spec: PilotSpec, born_at: float) -> None:
        self._offers = offers
        self._spec = spec
        self._born_at = born_at
        self._bounds = Bounds(spec.least, spec.most.combine(room_of(spec.shape), min))
        self._lanes: dict[int, list[Ticket]] = {}
        self._items: dict[Ticket, QueuedOffer] = {}
        self._list_at = 0.0
        self.lacks_time = False
        """This says whether the last look passed over an offer that only a younger pilot could take."""

    def heads(self, now: float) -> list[QueuedOffer]:
        if now >= self._list_at:
            self._list()
            self._list_at = now + _LISTING_LASTS_S
        self.lacks_time = False
        return [item for lane in self._lanes.values() if (item := self._first(lane, now))]

    def drop(self, ticket: Ticket) -> None:
        self._lanes[ticket.lane].remove(ticket)

    def _list(self) -> None:
        tickets = sorted(self._offers.tickets(), key=lambda ticket: (-ticket.priority, ticket.job))
        self._items = {ticket: self._items[ticket] for ticket in tickets if ticket in self._items}
        self._lanes = {}
        for ticket in tickets:
            self._lanes.setdefault(ticket.lane, []).append(ticket)

    def _first(self, lane: list[Ticket], now: float) -> QueuedOffer | None:
        spec = self._spec
        for ticket in lane:
            if ticket not in self._items:
                if (found := self._offers.read(ticket)) is None:
                    continue
                self._items[ticket] = QueuedOffer(offer=found[0], order=found[1], since=now)
            offer = self._items[ticket].offer
            if self._bounds.admit(offer.need) and (offer.time_s or 0) <= spec.lifetime_s:
                if has_time_for(offer.time_s, spec.lifetime_s, spec.retire_s, now - self._born_at):
                    return self._items[ticket]
                self.lacks_time = True
        return None
