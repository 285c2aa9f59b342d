"""Retires the host of an allocation that has long been silent, so that such hosts do not pile up.

The host that succeeds in moving its folder takes over its jobs and its runs, and publishes them from then on.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Sequence

from jobfit.formats.codec import TooNew
from jobfit.formats.layout import is_allocation
from jobfit.hosts import views
from jobfit.hosts.ownership import ALLOCATION_HAS_ENDED
from jobfit.model.plan import LOCAL
from jobfit.queue.attempts import open_attempts_elsewhere
from jobfit.queue.batches import get_batch
from jobfit.queue.copies import Page
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection, get_job, select_ids
from jobfit.queue.lifecycle import end_job
from jobfit.queue.order import gates
from jobfit.queue.outcomes import change_owner
from jobfit.queue.sharing.changes import log_change, log_run
from jobfit.queue.sharing.peers import Peer, known_peers
from jobfit.system.files import names_in

_SILENT_S = 86400.0


def retire_if_old(store: Store, peer: Peer) -> bool:
    """Takes over the folder of a long-silent allocation. Call it only once its whole view is copied."""
    if not is_allocation(peer.name) or peer.age_s < _SILENT_S or peer.problem or store.is_in_memory:
        return False
    if any(get_job(store, attempt.job).owner == peer.name for attempt in open_attempts_elsewhere(store)):
        return False
    layout, estates = store.layout, store.layout.own("inherited")
    try:
        segments = views.chain(views.segments_of(layout, peer.name), peer.birth, 0)
        pages = [page for segment in segments for page in views.read_pages(layout, peer.name, segment, 0)]
        for settled in set(names_in(estates)) - known_peers(store).keys():
            shutil.rmtree(f"{estates}/{settled}", ignore_errors=True)
        os.makedirs(estates, 0o700, exist_ok=True)
        os.rename(f"{layout.root}/hosts/{peer.name}", f"{estates}/{peer.name}")
    except (OSError, ValueError, TooNew):
        return False
    _publish_again(store, pages)
    with contextlib.suppress(OSError):  # The folder itself stays, in case this transaction fails.
        os.unlink(f"{estates}/{peer.name}/queue.db")
    return True


def _publish_again(store: Store, pages: Sequence[Page]) -> None:
    """Logs a retired host's jobs, gates and runs as this host's, since its view was their only source."""
    for change in (change for page in pages for change in page.others if change.topic == "run"):
        log_run(store, json.loads(change.value or "null"))
    for ids in {(batch["first_job"], batch["last_job"]) for page in pages for batch in page.batches}:
        for job_id in select_ids(store, Selection([ids])):
            log_change(store, "job", job_id)
        for gate in gates.gates_over(store, ids):
            log_change(store, "gate", gate.id)


def inherit(store: Store, name: str) -> None:
    """Takes over the jobs of a host that this one has retired, and kills those that were to run inside it."""
    if not os.path.isdir(store.layout.own(f"inherited/{name}")):
        return
    for job in (get_job(store, job_id) for job_id in select_ids(store, Selection(owner=name))):
        change_owner(store, job, store.layout.host, job.tenure)
        if job.state in ("waiting", "held") and get_batch(store, job.batch).cluster == LOCAL:
            end_job(store, job, "killed", None, ALLOCATION_HAS_ENDED)
