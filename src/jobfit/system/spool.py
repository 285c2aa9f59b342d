"""Runs an iterator to its end now, and gives its items later, without holding them all in memory."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from types import MappingProxyType
from typing import TypeVar

T = TypeVar("T")
_CHUNK = 5000


def read_ahead(items: Iterable[T], folder: str) -> Iterator[T]:
    """Takes all the items now, and yields them later. Most wait in a nameless file in `folder`."""
    rest = iter(items)
    first = list(islice(rest, _CHUNK))
    if len(first) < _CHUNK:
        return iter(first)
    import pickle
    import tempfile

    def replay() -> Iterator[list[T]]:
        with tempfile.TemporaryFile(dir=folder) as file:
            chunks = 0
            while chunk := list(islice(rest, _CHUNK)):
                pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
                pickler.dispatch_table = {MappingProxyType: lambda mapping: (dict, (dict(mapping),))}
                pickler.dump(chunk)
                chunks += 1
            file.seek(0)
            yield first
            yield from (pickle.load(file) for _ in range(chunks))

    spooled = replay()
    return chain(next(spooled), chain.from_iterable(spooled))
