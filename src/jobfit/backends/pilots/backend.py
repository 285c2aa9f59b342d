"""A cluster's pilots as a back end: steps are offered to allocations that each run many."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jobfit.backends.remote.backend import RemoteBackend
from jobfit.model.errors import InputError
from jobfit.model.pilots import Partition
from jobfit.model.plan import Plan, Step
from jobfit.model.runs import Features
from jobfit.queue.attempts import Attempt

if TYPE_CHECKING:
    from jobfit.backends.interface import Sized
    from jobfit.backends.pilots.controller.tracker import OfferTracker
    from jobfit.backends.service import Context, Service
    from jobfit.policy.learning.estimator import KindModel


class PilotBackend(RemoteBackend):
    def check(self, steps: Sequence[Step], plan: Plan) -> None:
        for step in steps:
            self._check_partitions(step)
        super().check(steps, plan)

    def size(self, step: Step, features: Features, model: KindModel, siblings: int) -> Sized:
        from jobfit.policy.placement import place

        self._check_partitions(step)  # A line of a command file has needs of its own.
        return place(step, features, model, self._partitions, siblings).sizing, None

    def launcher(self, context: Context) -> Service:
        from jobfit.backends.pilots.controller.launcher import PilotLauncher

        return PilotLauncher(context, self.cluster)

    def why_no_submit_files(self) -> str:
        return f"on {self.cluster} steps run in pilots. `jobfit pilots --dry-run` shows their files."

    def dry_run_notices(self) -> list[str]:
        return [f"on {self.cluster} steps run in pilots; `jobfit pilots --dry-run` shows their files"]

    @functools.cached_property
    def _partitions(self) -> Sequence[Partition]:
        from jobfit.backends.pilots.controller.site import pilots_at_site

        return pilots_at_site(self.store.layout, self.settings, self.store.caller.environment).partitions

    def _check_partitions(self, step: Step) -> None:
        from jobfit.policy.placement import why_no_partition

        if problem := why_no_partition(step.need, self._partitions):
            raise InputError(
                f"step {step.name!r} can never start on {self.cluster}: {problem}. "
                f"Change its needs or [[clusters.{self.cluster}.pilots]], or use another --cluster."
            )

    def _tracker(self, attempts: Sequence[Attempt]) -> OfferTracker:
        from jobfit.backends.models import Models
        from jobfit.backends.pilots.controller.tracker import OfferTracker

        tracker = OfferTracker(self.store, Models(self.store), self.cluster)
        tracker.partitions = self._partitions
        tracker.open = {(attempt.job, attempt.serial): attempt for attempt in attempts}
        return tracker
