"""The changes that users make to the queue: hold, release, priority and kill."""

from collections.abc import Callable

from jobfit.formats.records import kill_attempt, read_record, void_attempt
from jobfit.queue import lifecycle
from jobfit.queue.attempts import Attempt, open_attempts
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection, get_job, update_jobs
from jobfit.queue.outcomes import close_attempt


def set_held(store: Store, selection: Selection, held: bool) -> int:
    """Holds or releases the jobs, and returns how many changed."""
    count = lifecycle.set_held(store, selection, held)
    if held and count:
        withdraw_queued(store, only_held=True)
    return count


def set_priority(store: Store, selection: Selection, priority: int) -> int:
    return update_jobs(store, selection, f"priority = {priority:d}", "+state NOT IN ('done', 'skipped')")


def stop_killed(store: Store) -> list[Attempt]:
    """Tells every open attempt of a killed job to end, and returns them. Repeating it is harmless."""
    killed = open_attempts(store, only_killed=True)
    for attempt in killed:
        kill_attempt(store.layout.record(attempt.job, attempt.serial), "killed", store.layout.host_name)
    return killed


def withdraw_queued(store: Store, only_held: bool = False, among: Callable[[int], bool] = bool) -> None:
    """Takes back attempts that have not begun: in a convoy, or queued for a scheduler or a pilot."""
    for attempt in open_attempts(store):
        if (
            attempt.started_at
            or not among(attempt.job)
            or (only_held and not get_job(store, attempt.job).held)
        ):
            continue
        path = store.layout.record(attempt.job, attempt.serial)
        if void_attempt(path, "withdrawn", store.layout.host_name) and (record := read_record(path)):
            close_attempt(store, attempt.job, attempt.serial, record)
