"""Messages between a worker and its keepers: a length, then plain values.

A worker sends a list of orders. For each in turn, the keeper answers with any number of ("use", LiveUse), and
then one of ("ended", Start, Exit), ("lost-race",), ("unrecordable", why) or, as its last words,
("out-of-processes",) or ("crashed", traceback).
This is the path of every short step, so values go by position, through marshal. That is safe because nothing
here is stored, and a nursery serves only a worker that gave it its own VERSION.
"""

import contextlib
import marshal
import os
from collections.abc import Mapping
from typing import Any

from jobfit.formats.orders import Order
from jobfit.model.resources import Resources
from jobfit.system.files import write_all

VERSION = 2
"""Raise it with any change to the messages, or to the fields of an Order, a Start, an Exit or a LiveUse."""


class Wire:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._unread = b""

    def send(self, messages: list[tuple[Any, ...]]) -> None:
        """They arrive together. If the other end is gone, `receive` says so."""
        body = marshal.dumps(messages)
        with contextlib.suppress(ConnectionError):
            write_all(self.descriptor, len(body).to_bytes(4, "little") + body)

    def receive(self) -> list[tuple[Any, ...]] | None:
        """The messages that one read completes; None once the other end is gone."""
        try:
            data = os.read(self.descriptor, 65536)
        except ConnectionError:
            return None
        if not data:
            return None
        self._unread += data
        messages = []
        while len(self._unread) >= (end := 4 + int.from_bytes(self._unread[:4], "little")):
            messages += marshal.loads(self._unread[4:end])
            self._unread = self._unread[end:]
        return messages


def pack_order(order: Order, environment: dict[str, str] | None) -> tuple[Any, ...]:
    """With None for an environment, the keeper uses that of its last order."""
    plain: dict[str, Any] = {
        "grant": tuple(order.grant._replace(named=dict(order.grant.named))),
        "environment": environment,
        "variables": dict(order.variables),
        "lists": dict(order.lists),
    }
    return tuple(order._replace(**plain))


def unpack_order(message: tuple[Any, ...], last_environment: Mapping[str, str]) -> Order:
    order = Order._make(message)
    environment = last_environment if order.environment is None else order.environment
    return order._replace(grant=Resources._make(order.grant), environment=environment)
