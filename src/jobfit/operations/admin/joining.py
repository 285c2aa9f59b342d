"""`worker --join`: lends this allocation or machine to a cluster's steps."""

import contextlib
import os
import time
from collections import Counter

from jobfit.backends.pilots.agent.pilot import OwnPilot
from jobfit.formats.fleets import LOAN_PREFIX, PilotSpec, PilotStatus, fleet_folder, write_spec, write_status
from jobfit.model.errors import InputError, UnavailableError
from jobfit.model.pilots import room_of
from jobfit.model.plan import EMPTY, LOCAL
from jobfit.model.resources import Resources
from jobfit.operations.catch_up import catch_up
from jobfit.operations.open_queue import OpenQueue
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store, explained_errors
from jobfit.queue.jobs import Selection, get_job, select_ids
from jobfit.queue.worker_lock import Instructions
from jobfit.settings.pilots import read_pilots
from jobfit.settings.pool import find_pool

_UNKNOWN_LIFETIME_S = 365 * 86400.0
_MOST_COUNTED = 10_000


def join_cluster(queue: OpenQueue, cluster: str, cpus: float | None, memory_bytes: int | None) -> int:
    """Runs a cluster's steps on this machine until it is idle. Returns how many it ran."""
    store, config, limits = queue.store, queue.config, Instructions("run", cpus, memory_bytes)
    if cluster == LOCAL:
        raise InputError("--join takes a cluster. To run this host's own jobs, leave it out.")
    settings, pool = read_pilots(config.cluster(cluster)), find_pool(limits.over(config.pool))
    if settings.serves_another_engine:
        raise InputError(f"the pilots of {cluster} work for another engine, so it has no steps to run.")
    idle_exit_s = min((partition.idle_exit_s for partition in settings.partitions), default=None)
    idle_exit_s = 4 * settings.cluster.poll_s if idle_exit_s is None else idle_exit_s
    shape = pool.resources._replace(disk_bytes=0, named=EMPTY)
    for notice in (*pool.notices, f"lending {shape.describe()} to {cluster}"):
        queue.tell(notice)
    deadline = time.monotonic() + idle_exit_s
    while not (host := _busiest_host(store, cluster)):
        if time.monotonic() > deadline:
            return 0
        time.sleep(1)
        catch_up(store, config)
    spec = PilotSpec(
        partition=store.layout.host_name,
        shape=shape,
        least=Resources(),
        most=room_of(shape),
        lifetime_s=_time_left_s(store),
        retire_s=0.0,
        idle_exit_s=idle_exit_s,
        setup=settings.cluster.setup,
    )
    folder = f"{fleet_folder(store.layout._replace(host=host), cluster)}/{LOAN_PREFIX}{os.urandom(6).hex()}"
    with explained_errors(store.layout):
        write_spec(folder, spec)
        write_status(folder, 0, PilotStatus(room_of(shape)))
    status = OwnPilot(folder, 0, spec, pool.gpu_ids).run()
    with contextlib.suppress(OSError):
        write_status(folder, 0, status)
    if status.failed:
        raise UnavailableError(f"this machine cannot serve {cluster}: {status.ending}.")
    return status.steps


def _busiest_host(store: Store, cluster: str) -> str | None:
    """Returns the host that owns most of the cluster's steps, since it is its worker that offers them."""
    owners: Counter[str] = Counter()
    for job_id in select_ids(store, Selection(states=("waiting", "running")), _MOST_COUNTED):
        job = get_job(store, job_id)
        usual = get_batch(store, job.batch).cluster
        if any(step.cluster_in(usual) == cluster for step in job.plan.steps[job.step :]):
            owners[job.owner or store.layout.host] += 1
    return max(owners, key=owners.__getitem__, default=None)


def _time_left_s(store: Store) -> float:
    """Returns the time until this allocation ends, or a year if that is not told. Only newer Slurms tell."""
    end = store.caller.environment.get("SLURM_JOB_END_TIME", "")
    return max(1.0, int(end) - time.time()) if end.isdecimal() else _UNKNOWN_LIFETIME_S
