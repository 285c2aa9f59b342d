"""With `worker = "job"`, a cluster's jobs belong to a host that exists only as jobs of that cluster.

The host that submits them gives them away, and calls for the worker.
"""

import time

from jobfit.formats.layout import Layout, worker_job_host
from jobfit.formats.rosters import WorkerCall, change_roster, read_roster
from jobfit.hosts.ownership import take
from jobfit.hosts.shifts import Shifts
from jobfit.hosts.sync import publish
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store, explained_errors
from jobfit.queue.jobs import OWN, Selection, get_job, select_ids
from jobfit.queue.lanes import TIDYING
from jobfit.queue.sharing import changes
from jobfit.queue.sharing.peers import HEARTBEAT_S, known_peers
from jobfit.settings.config import Config


def give_away(store: Store, config: Config) -> None:
    """Within a transaction that has taken jobs over, passes on those that are for a worker's job."""
    queued = Selection(states=("waiting", "held", "blocked"), owner=OWN)
    for job in (get_job(store, job_id) for job_id in select_ids(store, queued)):
        cluster = get_batch(store, job.batch).cluster
        is_for_another = cluster in config.with_worker_job and worker_job_host(cluster) != store.layout.host
        if is_for_another and not job.in_flight and job.lane != TIDYING:
            take(store, job, worker_job_host(cluster))


def call_workers(store: Store, config: Config, has_news: bool = True) -> None:
    """Has a worker sent to each such cluster with work. With no news, one that left idle stays away."""
    for cluster in config.with_worker_job:
        peer = known_peers(store).get(worker_job_host(cluster))
        if not peer or not select_ids(store, Selection(states=("waiting", "running"), owner=peer.name), 1):
            continue
        shifts = Shifts(store.layout, config, cluster, store.caller.environment)
        with explained_errors(store.layout):
            if has_news:
                _call(store, shifts.layout)
            if peer.is_away or (has_news and peer.age_s > 2 * HEARTBEAT_S):
                shifts.check(is_urgent=has_news)
            shifts.send_successor()


def why_away(layout: Layout, cluster: str) -> str:
    roster = read_roster(layout._replace(host=worker_job_host(cluster)))
    if shift := roster.successor:
        which = f"job {shift.id}" if shift.id else "a job"
        return f"its worker is about to start, as {which} of {cluster}" + (
            shift.reason and f": {shift.reason}"
        )
    trouble = f" ({roster.trouble})" if roster.trouble else ""
    return f"no job of {cluster} is heard from as its worker{trouble}; `jobfit wait` starts one"


def _call(store: Store, worker: Layout) -> None:
    with store.transaction(durable=False):  # The news may be only a note, which is no change.
        changes.log_change(store, "call", "")
    publish(store)
    call = WorkerCall(changes.birth(store) or "", changes.last_change(store), time.time())
    change_roster(worker, lambda roster: roster._replace(calls={**roster.calls, store.layout.host: call}))
