"""Messages between a worker and its keepers: a length, then a pickle.

A worker sends a list of orders. For each in turn, the keeper answers with any number of ("use", LiveUse), and
then one of ("ended", Start, Exit), ("lost-race",), ("unrecordable", why) or, as its last words,
("out-of-processes",) or ("crashed", traceback). Before its last answer, ("warm", bytes) says that it keeps
a warm process of that size.
Pickle carries a field of any type. That is safe because nothing here is stored, the socket is private, and a
nursery serves only a worker that gave it its own VERSION.
"""

import contextlib
import io
import operator
import os
import pickle
from collections.abc import Sequence
from itertools import compress
from types import MappingProxyType
from typing import Any

from jobfit.formats.orders import Order
from jobfit.system.files import write_all

VERSION = 6
"""Raise it with any change to the messages, or to the fields of an Order, a Start, an Exit or a LiveUse."""

_PLACES = range(len(Order._fields))
# Pickle refuses a read-only mapping, which is the default of many fields.
_REDUCERS: dict[type, Any] = {MappingProxyType: lambda mapping: (dict, (dict(mapping),))}


class Wire:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._unread = b""
        self._last_order: Sequence[Any] = [object()] * len(_PLACES)

    def send(self, messages: list[tuple[Any, ...]]) -> None:
        """Sends the messages as one. If the other end is gone, `receive` says so."""
        pickler = pickle.Pickler(buffer := io.BytesIO())
        pickler.dispatch_table = _REDUCERS
        pickler.dump(messages)
        body = buffer.getvalue()
        with contextlib.suppress(ConnectionError):
            write_all(self.descriptor, len(body).to_bytes(4, "little") + body)

    def receive(self) -> list[tuple[Any, ...]] | None:
        """Reads once, and returns the messages that are now complete, or None if the other end is gone."""
        try:
            data = os.read(self.descriptor, 65536)
        except ConnectionError:
            return None
        if not data:
            return None
        self._unread += data
        messages = []
        while len(self._unread) >= (end := 4 + int.from_bytes(self._unread[:4], "little")):
            messages += pickle.loads(self._unread[4:end])
            self._unread = self._unread[end:]
        return messages

    def send_orders(self, orders: Sequence[Order]) -> None:
        """Sends each order as the fields in which it differs from the one before."""
        messages = []
        for order in orders:
            last = self._last_order
            others = compress(_PLACES, map(operator.is_not, order, last))
            messages.append(tuple([(at, order[at]) for at in others if order[at] != last[at]]))
            self._last_order = order
        self.send(messages)

    def receive_orders(self) -> list[Order] | None:
        if (messages := self.receive()) is None:
            return None
        orders, fields = [], list(self._last_order)
        for changes in messages:
            for at, value in changes:
                fields[at] = value
            orders.append(Order._make(fields))
        self._last_order = fields
        return orders
