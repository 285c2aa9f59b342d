"""What `jobfit pilots` does, and what `status` says of the partitions."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jobfit.formats.fleets import (
    Fleet,
    Health,
    all_fleets,
    fleet_folder,
    fleet_lock,
    load_fleet,
    read_status,
    save_fleet,
)
from jobfit.formats.layout import Layout
from jobfit.model.errors import InputError, UnavailableError
from jobfit.queue.db.store import Store
from jobfit.queue.worker_lock import Instructions, take_worker_lock, wake_worker, worker_is_running
from jobfit.settings.config import Config

if TYPE_CHECKING:
    from jobfit.settings.pilots import PilotSettings

_NEWS_LASTS_S = 86400.0


def clusters_with_pilots(store: Store, config: Config, names: Sequence[str]) -> list[PilotSettings]:
    """Returns the settings of the named clusters or, with no names, of all that have pilots."""
    from jobfit.backends.pilots.controller.site import pilots_at_site

    clusters = [config.cluster(name) for name in names] or [c for c in config.clusters.values() if c.pilots]
    without = [cluster.name for cluster in clusters if not cluster.pilots] if clusters else ["NAME"]
    if without:
        raise InputError(
            f"no pilots are configured. Add a [[clusters.{without[0]}.pilots]] table to {config.path}."
        )
    return [pilots_at_site(store.layout, cluster, store.caller.environment) for cluster in clusters]


def look(store: Store, settings: PilotSettings, with_submit_files: bool) -> dict[str, Any]:
    from jobfit.backends.pilots.controller import standalone

    return standalone.look(store, settings, with_submit_files)


def serve_engine(store: Store, settings: PilotSettings) -> dict[str, Any] | None:
    from jobfit.backends.pilots.controller import standalone

    return standalone.serve_engine(store, settings)


def serve_own(store: Store) -> None:
    """Has the worker make a round for jobfit's own pilots, and becomes that worker if none runs."""
    from jobfit.worker.logfile import start_logging
    from jobfit.worker.loop import Worker

    if not wake_worker(store.layout) and (lock := take_worker_lock(store.layout)):
        start_logging(store.layout, to_terminal=False)
        Worker(store, lock, "one-round", Instructions()).run()


def pilot_summary(layout: Layout) -> list[dict[str, Any]]:
    """Returns the partitions that have pilots or trouble, as a round of the last day left them."""
    try:
        fleets = [_less_those_that_left(layout, fleet) for fleet in all_fleets(layout)]
    except UnavailableError as error:
        return [_row("?", Fleet("?", trouble=str(error)), Health())]
    rows = [
        _row(name, fleet, health)
        for fleet in fleets
        if time.time() - fleet.round_at < _NEWS_LASTS_S
        for name, health in fleet.health.items()
    ]
    return [row for row in rows if row["pending"] or row["running"] or row["cause"]]


def unpause(layout: Layout, cluster: str) -> list[str]:
    """Forgets the failures of a cluster's partitions. Returns those that had any."""
    with fleet_lock(layout, cluster):
        fleet = load_fleet(layout, cluster)
        cleared = {name: Health(h.settings, launched=h.launched) for name, h in fleet.health.items()}
        save_fleet(layout, fleet._replace(health=cleared))
    return [name for name, health in fleet.health.items() if health.failures]


def _less_those_that_left(layout: Layout, fleet: Fleet) -> Fleet:
    """Leaves out the pilots that have ended while no worker ran to notice it."""
    if not fleet.pilots or worker_is_running(layout):
        return fleet
    folder = fleet_folder(layout, fleet.cluster)
    statuses = ((pilot, read_status(f"{folder}/{pilot.token}", pilot.position)) for pilot in fleet.pilots)
    return fleet._replace(pilots=[pilot for pilot, status in statuses if not (status and status.ending)])


def _row(partition: str, fleet: Fleet, health: Health) -> dict[str, Any]:
    return {
        "cluster": fleet.cluster,
        "partition": partition,
        **{state: fleet.count_in(partition, state) for state in ("pending", "running")},
        "paused_until": health.paused_until if (health.paused_until or 0) > time.time() else None,
        "cause": health.cause or fleet.trouble,
    }
