"""Keeps a link to each cluster that has steps to run or to follow."""

from __future__ import annotations

from jobfit.settings.config import LOCAL
from jobfit.state.submissions import clusters_in_use
from jobfit.worker.service import Context, Service


class ClusterService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._links: dict[str, Service] = {}
        self._link_to(clusters_in_use(self.store))

    def _link_to(self, clusters: set[str]) -> None:
        for name in clusters - self._links.keys() - {LOCAL}:
            from jobfit.worker.clusters.link import Link  # most workers never need Jinja

            self._links[name] = Link(self.context, name)

    def watch(self, now: float) -> None:
        for link in self._links.values():
            link.watch(now)

    def collect(self, now: float) -> None:
        for link in self._links.values():
            link.collect(now)

    def dispatch(self, now: float) -> None:
        self._link_to(self.context.heads.clusters())
        for link in self._links.values():
            link.dispatch(now)

    def act(self, now: float) -> None:
        for link in self._links.values():
            link.act(now)

    def undo(self) -> None:
        for link in self._links.values():
            link.undo()

    def due_at(self, now: float) -> float | None:
        return min(filter(None, (link.due_at(now) for link in self._links.values())), default=None)

    def is_running(self) -> bool:
        return any(link.is_running() for link in self._links.values())

    def has_work(self) -> bool:
        return any(link.has_work() for link in self._links.values())

    def has_made_a_round(self) -> bool:
        return all(link.has_made_a_round() for link in self._links.values())
