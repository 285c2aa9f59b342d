"""Hold, release and priority. Each returns how many jobs it changed."""

from __future__ import annotations

from jobfit.hosts.requests import request
from jobfit.operations.catch_up import catch_up
from jobfit.operations.targets import Target
from jobfit.queue import gates
from jobfit.queue.store import Store
from jobfit.settings.config import Config


def set_held(store: Store, config: Config, target: Target, held: bool) -> int:
    catch_up(store, config)
    with store.transaction():
        count = request(store, "hold" if held else "release", target.selection)
        gates.settle(store)
    return count


def set_priority(store: Store, target: Target, priority: int) -> int:
    with store.transaction():
        return request(store, "priority", target.selection, priority)
