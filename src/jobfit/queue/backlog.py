"""An even sample of the waiting jobs, at a cost that does not grow with their number."""

from jobfit.queue.batches import count_states
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Job, find_job

_SAMPLE = 64
_NEXT_WAITING = (
    "SELECT id FROM jobs INDEXED BY jobs_by_state"
    " WHERE state = 'waiting' AND ended_at IS NULL AND id >= ? ORDER BY id LIMIT 1"
)


def sample_waiting(store: Store) -> tuple[list[Job], float]:
    """The jobs, and how many each stands for."""
    waiting = count_states(store).get("waiting", 0)
    stride = max(1, waiting // _SAMPLE)
    jobs: list[Job] = []
    next_id = 0
    while len(jobs) < 2 * _SAMPLE and (job_id := store.value(_NEXT_WAITING, (next_id,))):
        jobs += filter(None, [find_job(store, job_id)])
        next_id = job_id + stride
    return jobs, waiting / len(jobs) if jobs else 0.0
