"""Keeps a link to each cluster whose own pilots have steps to run, or are still there."""

from __future__ import annotations

import contextlib

from jobfit.backends.group import Group
from jobfit.backends.pilots.offers import offered_attempts
from jobfit.backends.service import Context, Service
from jobfit.formats.fleets import all_fleets
from jobfit.model.errors import UnavailableError


class PilotService(Group):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._linked: set[str] = set()
        clusters = {attempt.cluster for attempt in offered_attempts(self.store)}
        with contextlib.suppress(UnavailableError):  # `status` shows it, and local steps need not suffer
            clusters.update(f.cluster for f in all_fleets(self.store.layout) if f.pilots and f.environment)
        for name in clusters:
            self._link_to(name)

    def dispatch(self, now: float) -> None:
        for name, cluster in self.context.config.clusters.items():
            if cluster.pilots and name not in self._linked and self.context.heads.on(name):
                self._link_to(name).collect(now)
        super().dispatch(now)

    def _link_to(self, name: str) -> Service:
        from jobfit.backends.pilots.link import PilotLink

        self._linked.add(name)
        self.parts.append(link := PilotLink(self.context, name))
        return link
