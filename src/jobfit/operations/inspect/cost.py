"""Core-hours and memory-hours: those that were used, against those that were asked for."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jobfit.formats.spending import spending_on
from jobfit.model.plan import LOCAL
from jobfit.model.units import GIB
from jobfit.operations.targets import Target
from jobfit.queue.db.store import Store
from jobfit.queue.totals import Totals, totals

_HOUR_S = 3600


class Hours(NamedTuple):
    used: float
    asked: float
    """This includes the next two."""
    idle: float
    """Pilots held these while no step did."""
    unmeasured: float


class Cost(NamedTuple):
    cluster: str
    core_hours: Hours
    memory_gib_hours: Hours

    @property
    def is_billed(self) -> bool:
        """Whether these hours were spent on a cluster, and not on this machine."""
        return self.cluster != LOCAL


def cost_of(store: Store, target: Target, kinds: Collection[str] | None = None) -> list[Cost]:
    """Returns a row for each cluster. Unless kinds are chosen, the pilots of those hours count too."""
    by_cluster: dict[str, list[Totals]] = {}
    for row in totals(store, target.selection):
        if kinds is None or row.kind in kinds:
            by_cluster.setdefault(row.cluster, []).append(row)
    return [_cost(store, name, rows, kinds is None) for name, rows in sorted(by_cluster.items())]


def _cost(store: Store, cluster: str, rows: Sequence[Totals], with_pilots: bool) -> Cost:
    first, last = min(row.first_start for row in rows), max(row.last_end for row in rows)
    spent = spending_on(store.layout, cluster) if with_pilots else ()
    pilots = [pilot for pilot in spent if pilot.until >= first and pilot.began_at <= last]

    def hours(amount: str, unit: int) -> Hours:
        granted, used, unmeasured = (
            sum(getattr(row, f"{part}_{amount}") for row in rows)
            for part in ("granted", "used", "unmeasured")
        )
        idle = sum(getattr(pilot, f"idle_{amount}") for pilot in pilots)
        return Hours(*(seconds / unit / _HOUR_S for seconds in (used, granted + idle, idle, unmeasured)))

    return Cost(cluster, hours("core_s", 1), hours("byte_s", GIB))
