"""Keeps a link to each cluster that has steps to run or to follow, and takes in what its nodes submit."""

from __future__ import annotations

from jobfit.settings.config import LOCAL
from jobfit.state.submissions import clusters_in_use
from jobfit.worker.clusters.relay import RelayService
from jobfit.worker.group import Group
from jobfit.worker.service import Context


class ClusterService(Group):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.parts.append(RelayService(context))
        self._linked = {LOCAL}
        self._link_to(clusters_in_use(self.store))

    def dispatch(self, now: float) -> None:
        self._link_to(self.context.heads.clusters())
        super().dispatch(now)

    def _link_to(self, clusters: set[str]) -> None:
        for name in clusters - self._linked:
            from jobfit.worker.clusters.link import Link  # most workers never need Jinja

            self.parts.append(Link(self.context, name))
            self._linked.add(name)
