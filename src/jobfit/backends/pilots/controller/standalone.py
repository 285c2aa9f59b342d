"""Rounds outside the worker, for `jobfit pilots`: a look at a cluster, or a round for another engine."""

import time
from collections.abc import Sequence
from typing import Any

from jobfit.backends.pilots.controller.external import read_demand, report
from jobfit.backends.pilots.controller.offering import demand_in_queue
from jobfit.backends.pilots.controller.rounds import Round, RoundResult
from jobfit.formats.fleets import Fleet, Health, fleet_lock
from jobfit.model.errors import UnavailableError
from jobfit.model.pilots import Demand, Partition
from jobfit.model.resources import Resources
from jobfit.model.units import MAX_BYTES, from_millicpus
from jobfit.policy.provisioning import grouped
from jobfit.queue.db.store import Store
from jobfit.settings.pilots import PilotSettings

Document = dict[str, Any]


def look(store: Store, settings: PilotSettings, with_submit_files: bool) -> Document:
    """Returns what there is, and what a round would do now. It changes nothing."""
    environment = store.caller.environment
    demand = (
        read_demand(settings, environment)
        if settings.serves_another_engine
        else demand_in_queue(store, settings)
    )
    trial = Round(store.layout, settings, environment)
    outcome = trial.preview(demand)
    document = _describe(settings, demand, outcome)
    for launch, entry in zip(outcome.launches, document["submit"] if with_submit_files else (), strict=False):
        entry["submit_file"] = trial.submit_file(launch)
    return document


def serve_engine(store: Store, settings: PilotSettings) -> Document | None:
    """Makes one round. Returns None if another is under way, as when cron outruns a slow scheduler."""
    environment = store.caller.environment
    with fleet_lock(store.layout, settings.cluster.name, wait=False) as is_ours:
        if not is_ours:
            return None
        demand = read_demand(settings, environment)
        outcome = Round(store.layout, settings, environment).run(lambda: demand)
    document = _describe(settings, demand, outcome)
    try:
        report(settings, outcome, environment)
    except UnavailableError as error:
        document["problems"].append(str(error))
    return document


def _describe(settings: PilotSettings, demand: Sequence[Demand], outcome: RoundResult) -> Document:
    fleet, partitions = outcome.fleet, settings.partitions
    return {
        "name": settings.cluster.name,
        "scheduler": settings.cluster.scheduler,
        "demand": [
            {
                **_amounts(row.need),
                "time_s": row.time_s,
                "os": row.os,
                "count": row.jobs,
                "partitions": [partition.name for partition in partitions if partition.admits(row)],
            }
            for row in grouped(demand, settings.prioritize)
        ],
        "partitions": [_partition(partition, fleet) for partition in partitions],
        "submit": [
            {"partition": launch.partition.name, "count": launch.pilots, **_amounts(launch.shape)}
            for launch in outcome.launches
        ],
        "cancel": list(outcome.cancelled),
        "problems": [*outcome.refusals, *({fleet.trouble} - {None})],
    }


def _partition(partition: Partition, fleet: Fleet) -> Document:
    health = fleet.health.get(partition.name, Health())
    return {
        "name": partition.name,
        "size": partition.fixed and _amounts(partition.fixed),
        "least_per_job": _amounts(partition.bounds.least),
        "most_per_job": _amounts(partition.bounds.most),
        **{key: getattr(partition, key) for key in ("time_s", "max_total", "max_idle", "per_round")},
        "running": fleet.count_in(partition.name, "running"),
        "pending": fleet.count_in(partition.name, "pending"),
        "launched": health.launched,
        "failures": health.failures,
        "paused_until": health.paused_until if (health.paused_until or 0) > time.time() else None,
        "cause": health.cause,
        "pilots": [
            {"id": pilot.id, "state": pilot.state, "reason": pilot.reason or None, **_amounts(pilot.shape)}
            for pilot in fleet.pilots
            if pilot.partition == partition.name and pilot.state != "ended"
        ],
    }


def _amounts(shape: Resources) -> Document:
    return {
        "cpus": from_millicpus(shape.millicpus),
        "memory_bytes": shape.memory_bytes,
        "disk_bytes": shape.disk_bytes if shape.disk_bytes < MAX_BYTES else None,
        "gpus": shape.gpus,
    }
