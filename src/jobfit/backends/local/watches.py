"""Follows this machine's attempts: by their keepers' messages or, with no keeper of ours, by record."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import deque
from collections.abc import Sequence

from jobfit.backends.ledger import Ledger, Slot
from jobfit.backends.local.recovery import final_record
from jobfit.formats.layout import Layout
from jobfit.formats.records import LiveUse, Record, read_record, read_use, void_attempt

log = logging.getLogger(__name__)

_READING_INTERVAL_S = 0.25
_CONVOY_PATIENCE_S = 0.5


class Watch:
    def __init__(self, slot: Slot, serial: int, is_stored_as_started: bool) -> None:
        self.slot = slot
        self.serial = serial
        self.is_stored_as_started = is_stored_as_started
        self.is_withdrawn = False
        self.keeper_just_died = False


class Convoy:
    """The attempts that one keeper was given, in order. Only the first of them holds the grant."""

    def __init__(self, watches: Watches, members: Sequence[Watch]) -> None:
        self._watches = watches
        self.members = deque(members)
        self.gives_up_at = time.monotonic() + _CONVOY_PATIENCE_S

    def on_use(self, use: LiveUse) -> None:
        self._watches.note_running(self.members[0], use)

    def on_end(self, record: Record | None, problem: str | None) -> None:
        if not (watch := self.members.popleft()).is_withdrawn:
            self._watches.note_end(watch, record, problem)
        if self.members and not self.members[0].is_withdrawn:
            self._watches.ledger.add(self.members[0].slot)


class Watches:
    """`begun` and `ended` are the news for the database. Clear them once it is committed."""

    def __init__(self, layout: Layout, ledger: Ledger) -> None:
        self.ledger = ledger
        self.begun: list[Watch] = []
        self.ended: list[tuple[Watch, Record]] = []
        self.trouble_at = float("-inf")
        """When a keeper last failed."""
        self._layout = layout
        self._convoys: list[Convoy] = []
        self._by_record: list[Watch] = []
        self._read_at = 0.0

    def adopt(self, watch: Watch) -> None:
        self.ledger.add(watch.slot)
        self._by_record.append(watch)

    def follow(self, members: Sequence[Watch]) -> Convoy:
        """The first is in the ledger already."""
        convoy = Convoy(self, members)
        if len(members) > 1:
            self._convoys.append(convoy)
        return convoy

    def note_running(self, watch: Watch, use: LiveUse | None) -> None:
        if use and use != watch.slot.use:
            self.ledger.note_use(watch.slot, use)
        if not watch.is_stored_as_started and watch not in self.begun:
            self.begun.append(watch)

    def note_end(self, watch: Watch, record: Record | None, problem: str | None) -> None:
        if record:
            self.ledger.remove(watch.slot)
            self.ended.append((watch, record))
            return
        if problem:
            if time.monotonic() - self.trouble_at > _READING_INTERVAL_S:
                log.warning("job %d: %s", watch.slot.job_id, problem)
            self.trouble_at = time.monotonic()
        watch.keeper_just_died = problem is not None
        self._by_record.append(watch)
        self._read_at = 0.0

    def look(self, now: float) -> None:
        if self._by_record and now >= self._read_at:
            self._read_at = now + _READING_INTERVAL_S
            self._by_record = [watch for watch in self._by_record if not self._is_over(watch)]
        for convoy in self._convoys:
            if now >= convoy.gives_up_at:
                self._withdraw(list(convoy.members)[1:])
        self._convoys = [each for each in self._convoys if len(each.members) > 1 and now < each.gives_up_at]

    def due_at(self) -> float | None:
        due = [convoy.gives_up_at for convoy in self._convoys] + [self._read_at] * bool(self._by_record)
        return min(due, default=None)

    def _is_over(self, watch: Watch) -> bool:
        try:
            record = final_record(self._layout, watch.slot.job_id, watch.serial, watch.keeper_just_died)
        except OSError:
            return False
        if record:
            self.note_end(watch, record, None)
        else:
            self.note_running(watch, read_use(watch.slot.record))
        return record is not None

    def _withdraw(self, followers: Sequence[Watch]) -> None:
        """A step that was thought short is not, and those behind it may find room elsewhere."""
        for watch in reversed(followers):
            with contextlib.suppress(OSError):  # then it waits for its turn after all
                void_attempt(watch.slot.record, "withdrawn", self._layout.host_name)
                if (record := read_record(watch.slot.record)) and record.void and not record.start:
                    watch.is_withdrawn = True
                    self.ended.append((watch, record))
