"""Changes when waiting jobs start: `hold`, `release` and `priority`."""

from jobfit.hosts.requests import request
from jobfit.operations.catch_up import catch_up
from jobfit.operations.control.projects import in_one_project
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.targets import Target
from jobfit.operations.worker_jobs import wake_workers
from jobfit.queue.worker_lock import wake_worker


def set_held(queue: OpenQueue, target: Target, held: bool) -> int:
    """Holds or releases the jobs, and returns how many changed."""
    catch_up(queue.store, queue.config)
    selection = in_one_project(queue, target).selection
    with queue.store.transaction():
        count = request(queue.store, "hold" if held else "release", selection)
    wake_workers(queue.store, queue.config, may_start=count > 0 and not held)
    return count


def set_priority(queue: OpenQueue, target: Target, priority: int) -> int:
    """Gives the jobs a priority, and returns how many got it."""
    selection = in_one_project(queue, target).selection
    with queue.store.transaction():
        count = request(queue.store, "priority", selection, priority)
    wake_worker(queue.store.layout)
    return count
