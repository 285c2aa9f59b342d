"""Messages between a worker and its keepers: a length, then a pickle.

A worker sends a list of orders. For each in turn, the keeper answers with any number of ("use", LiveUse), and
then one of ("ended", Start, Exit), ("lost-race",), ("unrecordable", why) or, as its last words,
("out-of-processes",) or ("crashed", traceback).
Pickle carries a field of any type. That is safe because nothing here is stored, the socket is private, and a
nursery serves only a worker that gave it its own VERSION.
"""

import contextlib
import io
import os
import pickle
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from jobfit.formats.orders import Order
from jobfit.model.resources import Resources
from jobfit.system.files import write_all

VERSION = 3
"""Raise it with any change to the messages, or to the fields of an Order, a Start, an Exit or a LiveUse."""

_GRANT, _ENVIRONMENT, _LISTS = map(Order._fields.index, ("grant", "environment", "lists"))

# Pickle refuses a read-only mapping, which is the default of many fields.
_REDUCERS: dict[type, Any] = {MappingProxyType: lambda mapping: (dict, (dict(mapping),))}


class Wire:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._unread = b""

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


def pack_order(order: Order, environment: dict[str, str] | None) -> tuple[Any, ...]:
    """Turns an order into a tuple to send. With no environment, the keeper uses that of its last order."""
    fields: list[Any] = list(order)
    # This is the path of every short step, and pickle is quickest with plain tuples and dictionaries.
    fields[_GRANT] = tuple(order.grant._replace(named=dict(order.grant.named)))
    fields[_ENVIRONMENT], fields[_LISTS] = environment, dict(order.lists)
    return tuple(fields)


def unpack_order(message: tuple[Any, ...], last_environment: Mapping[str, str]) -> Order:
    fields = list(message)
    fields[_GRANT] = Resources._make(fields[_GRANT])
    if fields[_ENVIRONMENT] is None:
        fields[_ENVIRONMENT] = last_environment
    return Order._make(fields)
