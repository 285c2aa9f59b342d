"""Hands attempts to keepers and follows them: by their keepers' messages or, failing that, by record."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import time
from collections import Counter, deque
from collections.abc import Sequence

from jobfit.backends.executor.cards import Cards
from jobfit.backends.executor.keepers import KeeperLink, Keepers
from jobfit.backends.executor.ledger import Ledger
from jobfit.backends.executor.memory_guard import TOLERANCE, MemoryGuard
from jobfit.backends.executor.orphans import final_record
from jobfit.backends.executor.slot import PoolSlot
from jobfit.formats.orders import Order
from jobfit.formats.records import (
    LiveUse,
    Record,
    nudge,
    read_record,
    read_use,
    request_stop,
    request_suspension,
    void_attempt,
)
from jobfit.model.units import format_size
from jobfit.policy.planner import Capacity, Decision, Head
from jobfit.settings.pool import Pool
from jobfit.system.events import Events
from jobfit.system.machine import Machine
from jobfit.system.processes import identify

log = logging.getLogger(__name__)

_READING_INTERVAL_S = 0.25
_CONVOY_PATIENCE_S = 0.5


class _Convoy:
    """The attempts that one keeper was given, in order. Only the first of them holds the grant."""

    def __init__(self, executor: AttemptExecutor, members: Sequence[PoolSlot]) -> None:
        self._executor = executor
        self.members = deque(members)
        self.gives_up_at = time.monotonic() + _CONVOY_PATIENCE_S

    def on_use(self, use: LiveUse) -> None:
        self._executor.note_running(self.members[0], use)

    def on_end(self, record: Record | None, problem: str | None) -> None:
        if not (slot := self.members.popleft()).is_withdrawn:
            self._executor.note_end(slot, record, problem)
        if self.members and not self.members[0].is_withdrawn:
            self._executor.ledger.add(self.members[0])


class AttemptExecutor:
    """Runs attempts in keepers, and guards the pool's memory. Its owner calls `look` at every turn, and
    clears `begun` and `ended` once it has dealt with them.
    """

    def __init__(self, events: Events, pool: Pool, host: str, is_allocation: bool = False) -> None:
        self.ledger = Ledger(pool, Machine())
        # A scheduler allows no excess.
        self.guard = MemoryGuard(self.ledger, 0 if is_allocation else TOLERANCE)
        self.keepers = Keepers(events)
        self.begun: list[PoolSlot] = []
        self.ended: list[tuple[PoolSlot, Record]] = []
        self.passes: Counter[int] = Counter()
        """This counts, by job, how often its reservation has been passed."""
        self.keeper_failed_at = float("-inf")
        self._host = host
        self.cards = Cards(self.ledger, is_allocation)
        self._convoys: list[_Convoy] = []
        self._by_record: list[PoolSlot] = []
        self._read_at = 0.0

    def choose(self, heads: Sequence[Head], capacity: Capacity, now: float) -> Decision:
        decision = self.ledger.plan(heads, capacity, now)
        if decision.passed is not None:
            self.passes[decision.passed] += 1
        return decision

    def run(self, keeper: KeeperLink, slots: Sequence[PoolSlot], orders: Sequence[Order]) -> None:
        """Has the keeper run the orders one after another. The first slot is in the ledger already."""
        convoy = _Convoy(self, slots)
        if len(slots) > 1:
            self._convoys.append(convoy)
        self._make_room(time.monotonic())
        self.keepers.run(keeper, orders, convoy)

    def adopt(self, slot: PoolSlot) -> None:
        """Holds the grant of an attempt that another process started, until its record says it is over."""
        self.ledger.add(slot)
        self._by_record.append(slot)
        self._suspend(slot, False)  # A worker that started again has the pid that its keepers knew.

    def look(self, now: float) -> None:
        if self._by_record and now >= self._read_at:
            self._read_at = now + _READING_INTERVAL_S
            self._by_record = [slot for slot in self._by_record if not self._is_over(slot)]
        for convoy in self._convoys:
            if now >= convoy.gives_up_at:
                self._withdraw(list(convoy.members)[1:])
        self._convoys = [each for each in self._convoys if len(each.members) > 1 and now < each.gives_up_at]
        self.ledger.take_back_guesses(now)
        self._make_room(now)
        self._guard_memory(now)

    def close(self) -> None:
        """Resumes the suspended steps and lets go of the keepers. Running steps go on."""
        for slot in self.ledger.slots:
            if slot.is_suspended:
                self._suspend(slot, False)
        self.keepers.close()

    def due_at(self) -> float | None:
        due = [convoy.gives_up_at for convoy in self._convoys] + [self._read_at] * bool(self._by_record)
        due += [time.monotonic() + _READING_INTERVAL_S] * bool(self.ledger.suspended_kinds())
        return min(due + self.keepers.warm_until(), default=None)

    def terminate(self) -> None:
        """Tells its own keepers to end their steps."""
        for slot in self.ledger.slots:
            record = None if slot in self._by_record else read_record(slot.record)
            if record and record.start and not record.exit:
                record.start.keeper.send(signal.SIGTERM)

    def note_running(self, slot: PoolSlot, use: LiveUse | None) -> None:
        if use and use != slot.use:
            self.ledger.note_use(slot, use, time.monotonic())
        if not slot.is_known_to_run:
            slot.is_known_to_run = True
            self.begun.append(slot)

    def note_end(self, slot: PoolSlot, record: Record | None, problem: str | None) -> None:
        if record:
            self.ledger.remove(slot, record.exit)
            self.ended.append((slot, record))
            return
        if problem:
            if time.monotonic() - self.keeper_failed_at > _READING_INTERVAL_S:
                log.warning("job %d: %s", slot.job_id, problem)
            self.keeper_failed_at = time.monotonic()
        slot.keeper_problem = problem
        self._by_record.append(slot)
        self._read_at = 0.0

    def _make_room(self, now: float) -> None:
        """Keeps idle warm processes only in memory that no step holds."""
        if self.keepers.warm_until():
            self.keepers.end_warm_processes(self.ledger.free_memory_bytes(self.ledger.capacity(now)))

    def _guard_memory(self, now: float) -> None:
        suspended, victims = self.guard.decide(now)
        for slot in self.ledger.slots:
            if slot in victims:
                with contextlib.suppress(OSError):  # On a full disk, the next look tries again.
                    request_stop(slot.record, "out-of-memory")
                    slot.stopping = True
                    nudge(slot.record)
                    log.info(
                        "stopping job %d at %s to protect the pool", slot.job_id, format_size(slot.used_bytes)
                    )
            elif slot.is_suspended != (slot in suspended) and not slot.stopping:
                self._suspend(slot, not slot.is_suspended)

    def _suspend(self, slot: PoolSlot, suspended: bool) -> None:
        with contextlib.suppress(OSError):
            request_suspension(slot.record, identify(os.getpid()) if suspended else None)
            slot.is_suspended = suspended
            nudge(slot.record)

    def _is_over(self, slot: PoolSlot) -> bool:
        try:
            record = final_record(slot.record, self._host, keeper_just_died=slot.keeper_problem is not None)
        except OSError:
            return False
        if record:
            self.note_end(slot, record, None)
        else:
            self.note_running(slot, read_use(slot.record))
        return record is not None

    def _withdraw(self, followers: Sequence[PoolSlot]) -> None:
        """Takes back the attempts behind a step that has proved slow, so they can run elsewhere."""
        for slot in reversed(followers):
            with contextlib.suppress(OSError):  # Then it waits for its turn after all.
                void_attempt(slot.record, "withdrawn", self._host)
                if (record := read_record(slot.record)) and record.void and not record.start:
                    slot.is_withdrawn = True
                    self.ended.append((slot, record))
