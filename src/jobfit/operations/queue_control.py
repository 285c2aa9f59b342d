"""Hold, release and priority. Each returns how many jobs it changed."""

from __future__ import annotations

from jobfit.operations.targets import Target
from jobfit.operations.workers import catch_up
from jobfit.settings.config import Config
from jobfit.state import gates
from jobfit.state.requests import request
from jobfit.state.store import Store


def set_held(store: Store, config: Config, target: Target, held: bool) -> int:
    catch_up(store, config)
    with store.transaction():
        count = request(store, "hold" if held else "release", target.selection)
        gates.settle(store)
    return count


def set_priority(store: Store, target: Target, priority: int) -> int:
    with store.transaction():
        return request(store, "priority", target.selection, priority)
