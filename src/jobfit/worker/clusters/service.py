"""Keeps a link to each cluster that has steps to run or to follow, and takes in what its nodes submit."""

from __future__ import annotations

from jobfit.settings.config import LOCAL
from jobfit.state.submissions import clusters_in_use
from jobfit.worker.clusters.relay import RelayService
from jobfit.worker.service import Context, Service


class ClusterService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._parts: list[Service] = [RelayService(context)]
        self._linked = {LOCAL}
        self._link_to(clusters_in_use(self.store))

    def _link_to(self, clusters: set[str]) -> None:
        for name in clusters - self._linked:
            from jobfit.worker.clusters.link import Link  # most workers never need Jinja

            self._parts.append(Link(self.context, name))
            self._linked.add(name)

    def watch(self, now: float) -> None:
        for part in self._parts:
            part.watch(now)

    def collect(self, now: float) -> None:
        for part in self._parts:
            part.collect(now)

    def dispatch(self, now: float) -> None:
        self._link_to(self.context.heads.clusters())
        for part in self._parts:
            part.dispatch(now)

    def act(self, now: float) -> None:
        for part in self._parts:
            part.act(now)

    def undo(self) -> None:
        for part in self._parts:
            part.undo()

    def due_at(self, now: float) -> float | None:
        return min(filter(None, (part.due_at(now) for part in self._parts)), default=None)

    def is_running(self) -> bool:
        return any(part.is_running() for part in self._parts)

    def has_work(self) -> bool:
        return any(part.has_work() for part in self._parts)

    def has_made_a_round(self) -> bool:
        return all(part.has_made_a_round() for part in self._parts)
