"""A service that is made of others."""

from __future__ import annotations

from jobfit.backends.service import Context, Service


class Group(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.parts: list[Service] = []

    def watch(self, now: float) -> None:
        for part in self.parts:
            part.watch(now)

    def collect(self, now: float) -> None:
        for part in self.parts:
            part.collect(now)

    def dispatch(self, now: float) -> None:
        for part in self.parts:
            part.dispatch(now)

    def act(self, now: float) -> None:
        for part in self.parts:
            part.act(now)

    def undo(self) -> None:
        for part in self.parts:
            part.undo()

    def due_at(self, now: float) -> float | None:
        return min(filter(None, (part.due_at(now) for part in self.parts)), default=None)

    def is_running(self) -> bool:
        return any(part.is_running() for part in self.parts)

    def has_work(self) -> bool:
        return any(part.has_work() for part in self.parts)

    def has_made_a_round(self) -> bool:
        return all(part.has_made_a_round() for part in self.parts)

    def close(self) -> None:
        for part in self.parts:
            part.close()
