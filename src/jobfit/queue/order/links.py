"""The gates by which a stage's jobs wait for those whose results they read."""

from collections.abc import Iterable, Iterator, Sequence

from jobfit.model.ids import IdRange, ranges_of
from jobfit.model.plan import Plan
from jobfit.model.states import SUCCEEDED
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Job, Selection, find_job
from jobfit.queue.lanes import TIDYING
from jobfit.queue.order import gates
from jobfit.queue.order.gates import Gate

_GATHER, _LINK = "gather", "link "


def add_link(store: Store, plan: Plan, number: int, ids: IdRange, upstream: Iterable[int]) -> None:
    gate = gates.add_gate(store, *ids, _GATHER if plan.gather else f"{_LINK}{number}")
    gates.add_edges(store, gate, Selection(ranges_of(sorted(upstream))))


def is_link(gate: Gate) -> bool:
    return gate.purpose.startswith((_GATHER, _LINK))


def links_from(store: Store, job_id: int) -> list[Gate]:
    """Returns the gates of the jobs that need this one."""
    return list(filter(is_link, gates.gates_after(store, job_id)))


def links_into(store: Store, job_id: int) -> list[Gate]:
    return list(filter(is_link, gates.gates_over(store, (job_id, job_id))))


def needed_jobs(store: Store, links: Iterable[Gate]) -> Iterator[Job]:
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
    number = 0 if gate.purpose == _GATHER else int(gate.purpose.removeprefix(_LINK))
    return [path for link in job.plan.links[number : number + 1] for path in link.paths]
