"""Collects the warnings on jobs that succeeded, such as that a background program was ended."""

from jobfit.model.ids import format_ids, ranges_of
from jobfit.queue.attempts import notes_of_successes
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection

_MOST_JOBS, _MOST_NOTES = 1000, 3


def notes_on(store: Store, selection: Selection, ended_since: float | None) -> list[str]:
    notes = notes_of_successes(store, selection, ended_since or 0, _MOST_JOBS)
    lines = [
        f"job{'s' * (len(set(ids)) > 1)} {format_ids(ranges_of(sorted(set(ids))), most=5)}: {note}"
        for note, ids in notes.items()
    ]
    return lines[:_MOST_NOTES] + ["other jobs have notes too: see `jobfit status --all`"] * (
        len(lines) > _MOST_NOTES
    )
