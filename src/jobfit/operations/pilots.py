"""What other commands need to know of pilots: whether a step fits one, and how the partitions are faring."""

from __future__ import annotations

import time
from typing import Any

from jobfit.formats.fleets import (
    Fleet,
    Health,
    all_fleets,
    fleet_folder,
    fleet_lock,
    load_fleet,
    read_note,
    save_fleet,
)
from jobfit.formats.layout import Layout
from jobfit.model.errors import UnavailableError
from jobfit.queue.worker_lock import worker_is_running

_NEWS_LASTS_S = 86400.0


def pilot_summary(layout: Layout) -> list[dict[str, Any]]:
    """The partitions that have pilots or trouble, as a round of the last day left them."""
    try:
        fleets = [_less_those_that_left(layout, fleet) for fleet in all_fleets(layout)]
    except UnavailableError as error:
        return [_row("?", "?", 0, 0, None, str(error))]
    rows = [
        _row(
            *(fleet.cluster, name, fleet.count_in(name, "pending"), fleet.count_in(name, "running")),
            health.paused_until if (health.paused_until or 0) > time.time() else None,
            health.cause or fleet.trouble,
        )
        for fleet in fleets
        if time.time() - fleet.round_at < _NEWS_LASTS_S
        for name, health in fleet.health.items()
    ]
    return [row for row in rows if row["pending"] or row["running"] or row["cause"]]


def unpause(layout: Layout, cluster: str) -> list[str]:
    """Forget the failures of a cluster's partitions. Returns those that had any."""
    with fleet_lock(layout, cluster):
        fleet = load_fleet(layout, cluster)
        cleared = {name: Health(h.settings, launched=h.launched) for name, h in fleet.health.items()}
        save_fleet(layout, fleet._replace(health=cleared))
    return [name for name, health in fleet.health.items() if health.failures]


def _less_those_that_left(layout: Layout, fleet: Fleet) -> Fleet:
    """With no worker, no round has noticed them."""
    if not fleet.pilots or worker_is_running(layout):
        return fleet
    folder = fleet_folder(layout, fleet.cluster)
    notes = ((pilot, read_note(f"{folder}/{pilot.token}", pilot.position)) for pilot in fleet.pilots)
    return fleet._replace(pilots=[pilot for pilot, note in notes if not (note and note.ending)])


def _row(*values: Any) -> dict[str, Any]:
    return dict(
        zip(("cluster", "partition", "pending", "running", "paused_until", "cause"), values, strict=True)
    )
