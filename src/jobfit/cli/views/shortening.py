"""Shortens names so that what tells them apart stays."""

import re
from collections.abc import Callable, Collection


def shortener(names: Collection[str], room: int, ellipsis: str) -> Callable[[str], str]:
    """Tries cutting the end, the start, and the words that the long names share.

    The first of the best wins.
    """
    long = {name for name in names if len(name) > room}
    words = [set(_words(name)) for name in long]
    shared = {
        word for word in set().union(*words) if sum(word in each for each in words) > max(1, len(words) / 2)
    }

    def head(name: str) -> str:
        return name if len(name) <= room else name[: room - 1] + ellipsis

    def tail(name: str) -> str:
        return name if len(name) <= room else ellipsis + name[1 - room :]

    def without_shared(name: str) -> str:
        pieces = _words(name)
        for index in sorted(range(len(pieces)), key=lambda index: not index):
            if len(_joined(pieces, ellipsis)) > room and pieces[index] in shared:
                pieces[index] = "\0"
        return _joined(pieces, ellipsis)

    ways = [head, lambda name: head(without_shared(name)), tail, lambda name: tail(without_shared(name))]
    return max(ways, key=lambda way: len(set(map(way, long))))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+[\W_]*|[\W_]+", name)


def _joined(pieces: list[str], ellipsis: str) -> str:
    return re.sub("\0+", ellipsis, "".join(pieces))
