"""The checks and the judging that every back end on a cluster shares."""

from __future__ import annotations

import functools
import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jobfit.backends.interface import Backend
from jobfit.backends.remote.records import read_records, tells_all
from jobfit.model.errors import InputError, UnavailableError
from jobfit.model.plan import Need, Plan, Step
from jobfit.queue.attempts import Attempt, is_open
from jobfit.queue.worker_lock import worker_is_running
from jobfit.settings.clusters import ClusterSettings

if TYPE_CHECKING:
    from jobfit.backends.remote.tracker import Tracker


class RemoteBackend(Backend):
    def check(self, steps: Sequence[Step], plan: Plan) -> None:
        self.config.cluster(self.cluster)
        for step in steps:
            if problem := self._cannot_hold(step.need):
                what = f"step {step.name!r}" if plan.out else "this job"
                remedy = f"Ask for less, or change {self.config.path}."
                raise InputError(f"{what} can never start: {problem}. {remedy}")

    def check_site(self, plan: Plan) -> list[str]:
        from jobfit.schedulers.adapters import ADAPTERS
        from jobfit.schedulers.arrays import Size
        from jobfit.schedulers.site import read_site
        from jobfit.schedulers.storage import storage_warning
        from jobfit.schedulers.submit_file import check_folder, try_submit_file

        settings, root = self.config.cluster(self.cluster), self.store.layout.root
        check_folder(settings, root)
        if settings.template:
            try_submit_file(settings, root, Size(settings.cpus or 1, settings.memory_bytes, settings.time_s))
        usual = ADAPTERS[settings.scheduler].submit_program
        if not self.store.caller.which(program := settings.commands.get(usual, (usual,))[0]):
            raise UnavailableError(
                f"cannot submit to {settings.name}: there is no program {program}. Put it on PATH, or name it"
                f" under [clusters.{settings.name}.commands]."
            )
        read_site(self.store.layout, settings, self.store.caller.environment)
        paths = {"the workspaces" if plan.out else "the working directory": plan.out or plan.cwd}
        paths["the state directory"] = root
        if not settings.python:
            paths["jobfit's Python"] = sys.executable
        return list(filter(None, [storage_warning(settings, paths)]))

    def judge(self, attempts: Sequence[Attempt]) -> None:
        """Stores what the records settle. An end that a scheduler may have caused is left to a worker."""
        records = read_records({a: self.store.layout.record(a.job, a.serial) for a in attempts})
        news = {
            a: r for a, r in records.items() if (r.start and not a.started_at) or (r.exit and tells_all(r))
        }
        if not news:
            return
        with self.store.transaction():
            if not worker_is_running(self.store.layout):
                tracker = self._tracker([attempt for attempt in news if is_open(self.store, attempt)])
                found = {(attempt.job, attempt.serial): record for attempt, record in news.items()}
                tracked = ((key, found.get((a.job, a.serial))) for key, a in tracker.open.items())
                tracker.note_records({key: record for key, record in tracked if record})

    @functools.cached_property
    def settings(self) -> ClusterSettings:
        """Returns the cluster's settings, with no scheduler if it has gone from the configuration."""
        try:
            return self.config.cluster(self.cluster)
        except InputError:
            return ClusterSettings(self.cluster, scheduler="")

    @abstractmethod
    def _tracker(self, attempts: Sequence[Attempt]) -> Tracker[Any]:
        """Returns a tracker that holds at least these open attempts."""

    def _cannot_hold(self, need: Need) -> str | None:
        for name, count in need.resources.items():
            if count > (most := self.config.pool.resources.get(name, 0)):
                return f"it needs {count} of the resource {name!r} and the pool has {most}"
        return None
