"""The worker's service for all back ends. It keeps a launcher for each place that has work."""

from __future__ import annotations

import contextlib

from jobfit.backends.lookup import Place, backend_at, open_attempts_by_place, place_for
from jobfit.backends.service import Context, Service
from jobfit.formats.fleets import all_fleets
from jobfit.model.errors import UnavailableError
from jobfit.queue.arrays import clusters_in_use


class Launchers(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._parts: list[Service] = []
        self._places: set[Place] = set()
        places = [*open_attempts_by_place(self.store)]
        places += [("batch", cluster) for cluster in clusters_in_use(self.store)]
        with contextlib.suppress(UnavailableError):  # `status` shows it, and local steps need not suffer.
            fleets = all_fleets(self.store.layout)
            places += [("pilots", fleet.cluster) for fleet in fleets if fleet.pilots and fleet.environment]
        for place in dict.fromkeys(places):
            self._add(place)

    def watch(self, now: float) -> None:
        for part in self._parts:
            part.watch(now)

    def collect(self, now: float) -> None:
        for part in self._parts:
            part.collect(now)

    def dispatch(self, now: float) -> None:
        for cluster in self.context.heads.clusters():
            if (place := place_for(self.context.config, cluster)) not in self._places:
                self._add(place).collect(now)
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

    def close(self) -> None:
        for part in self._parts:
            part.close()

    def hand_over(self) -> None:
        for part in self._parts:
            part.hand_over()

    def _add(self, place: Place) -> Service:
        self._places.add(place)
        self._parts.append(backend_at(self.store, self.context.config, place).launcher(self.context))
        return self._parts[-1]
