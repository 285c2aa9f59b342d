"""Adds up what ended attempts were granted and what they used."""

from collections.abc import Iterator
from typing import NamedTuple

from jobfit.model.ids import merge_ranges
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection


class Totals(NamedTuple):
    """The sums for one kind on one cluster. Each amount is multiplied by the seconds that it was held."""

    kind: str
    cluster: str
    backend: str
    first_start: float
    last_end: float
    granted_core_s: float
    used_core_s: float
    unmeasured_core_s: float
    granted_byte_s: float
    used_byte_s: float
    unmeasured_byte_s: float


# A grant of no memory was a cluster's default. Its size is not known, so its use is left out too.
_QUERY = """
SELECT kind, cluster, backend, min(started_at), max(started_at + duration_s),
    total(millicpus * duration_s) / 1000, total(used_cpus * duration_s),
    total((used_cpus IS NULL) * millicpus * duration_s) / 1000,
    total(memory_bytes * duration_s), total((memory_bytes > 0) * used_memory_bytes * duration_s),
    total((used_memory_bytes IS NULL) * memory_bytes * duration_s)
FROM attempts WHERE job BETWEEN ? AND ? AND duration_s IS NOT NULL AND started_at IS NOT NULL GROUP BY 1, 2, 3
"""


def totals(store: Store, selection: Selection) -> Iterator[Totals]:
    for ids in merge_ranges(selection.ranges):
        yield from map(Totals._make, store.execute(_QUERY, ids).fetchall())
