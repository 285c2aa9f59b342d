"""Keeps a link to each cluster that has steps to run or to follow."""

from __future__ import annotations

from jobfit.backends.group import Group
from jobfit.backends.service import Context
from jobfit.model.plan import LOCAL
from jobfit.queue.arrays import clusters_in_use


class ClusterService(Group):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._linked = {LOCAL}
        self._link_to(clusters_in_use(self.store))

    def dispatch(self, now: float) -> None:
        self._link_to(self.context.heads.clusters())
        super().dispatch(now)

    def _link_to(self, clusters: set[str]) -> None:
        for name in clusters - self._linked:
            from jobfit.backends.batch.link import Link

            self.parts.append(Link(self.context, name))
            self._linked.add(name)
