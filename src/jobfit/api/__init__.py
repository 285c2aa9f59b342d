"""jobfit from Python: it reads keywords as the commands' options, and calls the same operations."""

from jobfit.api.executor import Executor
from jobfit.api.jobs import Job, JobError
from jobfit.api.queue import Batch, Queue
from jobfit.api.watcher import Future
from jobfit.model.errors import InputError, JobfitError, UnavailableError

__all__ = [
    "Batch",
    "Executor",
    "Future",
    "InputError",
    "Job",
    "JobError",
    "JobfitError",
    "Queue",
    "UnavailableError",
]
