"""jobfit from Python: a thin layer on the commands' options and on the facade."""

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
