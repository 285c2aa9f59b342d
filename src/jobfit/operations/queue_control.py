"""Hold, release and priority. Each returns how many jobs it changed."""

from __future__ import annotations

from jobfit.keeper.records import read_record, void_attempt
from jobfit.operations.targets import Target
from jobfit.operations.workers import catch_up
from jobfit.settings.config import LOCAL, Config
from jobfit.state import control, gates
from jobfit.state.attempts import open_attempts
from jobfit.state.outcomes import close_attempt
from jobfit.state.store import Store


def set_held(store: Store, config: Config, target: Target, held: bool) -> int:
    catch_up(store, config)
    with store.transaction():
        count = control.set_held(store, target.selection, held)
        if held:
            _withdraw_from_clusters(store, target)
        gates.settle(store)
    return count


def set_priority(store: Store, target: Target, priority: int) -> int:
    with store.transaction():
        return control.set_priority(store, target.selection, priority)


def _withdraw_from_clusters(store: Store, target: Target) -> None:
    for attempt in open_attempts(store):
        if attempt.cluster == LOCAL or not target.holds(attempt.job):
            continue
        path = store.layout.record(attempt.job, attempt.serial)
        if void_attempt(path, "withdrawn", store.layout.host_name) and (record := read_record(path)):
            close_attempt(store, attempt.job, attempt.serial, record)
