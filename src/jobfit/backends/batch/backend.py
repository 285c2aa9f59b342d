"""A batch scheduler as a back end: each step is a job of the scheduler's."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from jobfit.backends.remote.backend import RemoteBackend
from jobfit.model.errors import InputError
from jobfit.model.plan import Need, Step
from jobfit.model.runs import Features
from jobfit.queue.attempts import Attempt
from jobfit.queue.plans import load_environment
from jobfit.schedulers.arrays import NoAnswer, Refusal

if TYPE_CHECKING:
    from jobfit.backends.batch.tracker import ArrayTracker
    from jobfit.backends.interface import Sized
    from jobfit.backends.service import Context, Service
    from jobfit.policy.learning.estimator import KindModel


class BatchBackend(RemoteBackend):
    def size(self, step: Step, features: Features, model: KindModel, siblings: int) -> Sized:
        from jobfit.backends.batch.sizes import Miss, request_for

        return request_for(self.settings, step, features, model, Miss())

    def launcher(self, context: Context) -> Service:
        from jobfit.backends.batch.launcher import BatchLauncher

        return BatchLauncher(context, self.cluster)

    def cancel(self, environment_id: int, task_ids: Collection[str | None]) -> None:
        from jobfit.schedulers.scheduler import Scheduler

        with contextlib.suppress(InputError, NoAnswer, Refusal):  # This host may not reach that scheduler.
            environment = load_environment(self.store, environment_id)
            scheduler = Scheduler(self.config.cluster(self.cluster), environment)
            scheduler.cancel([task for task in scheduler.queue() if task.id in task_ids])

    def _tracker(self, attempts: Sequence[Attempt]) -> ArrayTracker:
        from jobfit.backends.batch.tracker import ArrayTracker
        from jobfit.backends.models import Models

        tracker = ArrayTracker(self.store, Models(self.store), self.settings)
        tracker.load()
        return tracker

    def _cannot_hold(self, need: Need) -> str | None:
        from jobfit.schedulers.checks import cannot_hold

        return cannot_hold(self.settings, need) or super()._cannot_hold(need)
