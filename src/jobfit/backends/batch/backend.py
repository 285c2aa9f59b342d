"""A batch scheduler as a back end: each step is a job of the scheduler's."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from jobfit.backends.remote.backend import RemoteBackend
from jobfit.model.errors import InputError
from jobfit.model.plan import Need, Plan, Step
from jobfit.model.runs import Features
from jobfit.queue.attempts import Attempt
from jobfit.queue.plans import load_environment
from jobfit.schedulers.arrays import NoAnswer, Size

if TYPE_CHECKING:
    from jobfit.backends.batch.tracker import ArrayTracker
    from jobfit.backends.interface import Sized
    from jobfit.backends.service import Context, Service
    from jobfit.policy.learning.estimator import KindModel
    from jobfit.schedulers.site import Site


class BatchBackend(RemoteBackend):
    def check(self, steps: Sequence[Step], plan: Plan) -> None:
        super().check(steps, plan)
        for step in (step for step in steps if step.need.wants_own_job):
            from jobfit.policy.learning.estimator import KindModel
            from jobfit.schedulers.submit_file import try_submit_file

            size = self.size(step, Features(), KindModel(), 1)[1]
            try_submit_file(self.settings, self.store.layout.root, size or Size())

    def size(self, step: Step, features: Features, model: KindModel, siblings: int) -> Sized:
        from jobfit.backends.batch.sizes import Miss, request_for

        return request_for(self.settings, self._site(step.need), step, features, model, Miss())

    def launcher(self, context: Context) -> Service:
        from jobfit.backends.batch.launcher import BatchLauncher

        return BatchLauncher(context, self.cluster)

    def cancel(self, environment_id: int, task_ids: Collection[str | None]) -> None:
        from jobfit.schedulers.scheduler import Scheduler

        with contextlib.suppress(InputError, NoAnswer):  # This host may not reach that scheduler.
            environment = load_environment(self.store, environment_id)
            scheduler = Scheduler(self.config.cluster(self.cluster), environment)
            scheduler.cancel_by_id(set(filter(None, task_ids)))

    def _tracker(self, attempts: Sequence[Attempt]) -> ArrayTracker:
        from jobfit.backends.batch.tracker import ArrayTracker
        from jobfit.backends.models import Models

        tracker = ArrayTracker(self.store, Models(self.store), self.settings)
        tracker.load()
        return tracker

    def _cannot_hold(self, need: Need) -> str | None:
        from jobfit.schedulers.routing import cannot_hold

        return cannot_hold(self.settings, self._site(need), need) or super()._cannot_hold(need)

    def _site(self, need: Need) -> Site:
        from jobfit.schedulers.site import as_it_applies

        return as_it_applies(self._known_site, self.settings, self.store.caller.environment, need.directives)

    @functools.cached_property
    def _known_site(self) -> Site:
        from jobfit.schedulers.site import ask_site, known_site

        site = known_site(self.store.layout, self.settings)
        if site.asked_at or not self.settings.scheduler:
            return site
        return site._replace(queues=ask_site(self.settings, self.store.caller.environment) or ())
