"""Hands out job and batch ids that no other host on this state directory uses.

A host claims a block by creating the file ids/SERIES/FIRST, which holds the block's end and the host's name.
Blocks follow one another with no gap, so two hosts that want the next one want the same file, and one wins.
"""

import os
from typing import Literal

from jobfit.queue.db.store import Store
from jobfit.system.files import create_exclusively

Series = Literal["jobs", "batches"]
_BLOCK = 1000


def take_ids(store: Store, series: Series, count: int) -> int:
    """Reserves `count` consecutive ids, and returns the first."""
    first, end = store.get_meta(f"ids.{series}") or (0, 0)
    while end - first < count:
        block_first, block_end = _claim_block(store, series, count)
        first, end = first if block_first == end else block_first, block_end
    store.set_meta(f"ids.{series}", (first + count, end))
    return int(first)


def _claim_block(store: Store, series: Series, count: int) -> tuple[int, int]:
    folder = f"{store.layout.root}/ids/{series}"
    size = -(-count // _BLOCK) * _BLOCK
    first = max((int(name) for name in os.listdir(folder) if name.isdecimal()), default=1)
    while True:
        claim = f"{first + size} {store.layout.host}\n".encode()
        if (descriptor := create_exclusively(f"{folder}/{first}", claim, durable=True)) is not None:
            os.close(descriptor)
            return first, first + size
        with open(f"{folder}/{first}", "rb") as file:
            first = int(file.read().split()[0])
