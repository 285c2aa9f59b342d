"""The gates by which a stage's jobs wait for those whose results they read."""

from collections.abc import Iterable, Iterator, Sequence

from jobfit.model.ids import IdRange, ranges_of
from jobfit.model.states import SUCCEEDED
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Selection, StoredJob, find_job, select_jobs
from jobfit.queue.lanes import TIDYING
from jobfit.queue.order import gates
from jobfit.queue.order.gates import Gate

_LINK = "link "


def add_link(store: Store, number: int, ids: IdRange, upstream: Iterable[int]) -> None:
    """Has the jobs `ids` wait for those `upstream`. `number` says which of their plan's links this is."""
    gate = gates.add_gate(store, *ids, f"{_LINK}{number}")
    gates.add_edges(store, gate, Selection(ranges_of(sorted(upstream))))


def is_link(gate: Gate) -> bool:
    return gate.purpose.startswith(_LINK)


def links_from(store: Store, job_id: int) -> list[Gate]:
    """Returns the gates of the jobs that need this one."""
    return list(filter(is_link, gates.gates_after(store, job_id)))


def links_into(store: Store, job_id: int) -> list[Gate]:
    return list(filter(is_link, gates.gates_over(store, (job_id, job_id))))


def dependents_of(store: Store, job_ids: Iterable[int]) -> list[StoredJob]:
    """Returns the protocols' jobs that come after these, by a link or by `--after`, however indirectly."""
    found, latest, passed = dict[int, StoredJob](), list(job_ids), set[Gate]()
    while latest:
        reached = {gate for job_id in latest for gate in gates.gates_after(store, job_id)} - passed
        passed |= reached
        ranges = [(g.first_job, g.last_job) for g in reached if is_link(g) or g.purpose == "after"]
        jobs = select_jobs(store, Selection(ranges, without_replaced=True))
        new = {job.id: job for job in jobs if job.spec.workspace and job.id not in found}
        found.update(new)
        latest = list(new)
    return list(found.values())


def needed_jobs(store: Store, links: Iterable[Gate]) -> Iterator[StoredJob]:
    ids = sorted({job_id for gate in links for job_id in gates.upstream_of(store, gate.id)})
    return filter(None, (find_job(store, job_id) for job_id in ids))


def still_read(store: Store, gate: Gate) -> Sequence[str] | None:
    """Returns patterns of what the gate's jobs read, or None if all of them have finished."""
    query = (
        f"SELECT id FROM jobs WHERE id BETWEEN ? AND ? AND +state NOT IN {SUCCEEDED} AND +lane != {TIDYING}"
        " ORDER BY id DESC LIMIT 1"
    )
    job = find_job(store, store.value(query, (gate.first_job, gate.last_job)) or 0)
    if not job:
        return None
    number = int(gate.purpose.removeprefix(_LINK))
    return [path for link in job.plan.links[number : number + 1] for path in link.paths]
