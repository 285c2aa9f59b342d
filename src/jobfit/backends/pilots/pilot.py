"""jobfit's own pilot: the worker's planner, ledger, guard and keepers, with offers in place of the database.

A scheduler ends a pilot by signalling its processes in any order, so a step that dies of a signal may or may
not be at fault. If the pilot is still alive a moment later, it removes its claim to say that the step was.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import Counter

from jobfit.backends.keepers import Keepers
from jobfit.backends.ledger import Ledger, Slot
from jobfit.backends.pilots.environments import Environments
from jobfit.backends.pilots.shelf import Item, Shelf
from jobfit.backends.remote.records import tells_all
from jobfit.formats.fleets import BRIEF_FILE, Brief, Note, write_note
from jobfit.formats.offers import Offers, Ticket
from jobfit.formats.records import Exit, LiveUse, Record, encode, read_record
from jobfit.keeper.launch import CannotStart
from jobfit.model.pilots import Shape
from jobfit.model.resources import Resources
from jobfit.policy.planner import Capacity, Head, plan
from jobfit.settings.pool import Pool, PoolSettings
from jobfit.system.events import Events
from jobfit.system.files import create_exclusively
from jobfit.system.hardware import find_gpus
from jobfit.system.process_tree import kill_orphans, own_tree
from jobfit.system.signals import ENDINGS

_SHORTEST_NAP_S, _LONGEST_NAP_S = 0.1, 1.0
_NOTE_INTERVAL_S = 1.0
_DOUBT_S = 2.0


class _Watch:
    def __init__(self, pilot: OwnPilot, ticket: Ticket, slot: Slot) -> None:
        self._pilot = pilot
        self.ticket = ticket
        self.slot = slot

    def on_use(self, use: LiveUse) -> None:
        self._pilot.ledger.note_use(self.slot, use)

    def on_end(self, record: Record | None, problem: str | None) -> None:
        self._pilot.attempt_ended(self, record, problem)


class OwnPilot:
    def __init__(self, folder: str, position: int, brief: Brief) -> None:
        self._folder, self._position, self._brief = folder, position, brief
        self._name = f"{os.path.basename(folder)}.{position}"
        self._born_at = self._busy_at = self._changed_at = time.monotonic()
        self._offers = Offers(os.path.dirname(folder))
        self._shelf = Shelf(self._offers, brief, self._born_at)
        self._environments = Environments(self._offers, brief.setup)
        self._events = Events()
        self._keepers = Keepers(self._events)
        self._shape = shape = Shape(*brief.shape)
        gpu_ids = find_gpus()[0][: shape.gpus] if shape.gpus else ()
        patience_s = PoolSettings().reserve_after_s
        # The planner may hand out all of the allocation. The guard has to act before the scheduler does.
        self._capacity = Capacity(Resources(*shape), shape.memory_bytes, shape.millicpus, 0, patience_s)
        guarded = (shape.millicpus, shape.usable_bytes, shape.disk_bytes)
        self.ledger = Ledger(Pool(*guarded, gpu_ids, {}, shape.millicpus, 1.0, patience_s, True, ()))
        self._passes: Counter[int] = Counter()
        self._doubted: dict[Ticket, float] = {}
        self._start_at = self._note_at = 0.0
        self._note = self._written = Note(shape.room)
        self._is_cut_off = False
        if len(gpu_ids) < shape.gpus:
            self._leave(f"it asked for {shape.gpus} GPUs and found {len(gpu_ids)}", failed=True)

    def run(self) -> Note:
        own_tree()  # keepers then stay below this process, where a scheduler looks for them
        signal.set_wakeup_fd(self._events.wake_descriptor, warn_on_full_buffer=False)
        for number in ENDINGS:
            signal.signal(number, lambda *_: self._cut_off("the scheduler ended it"))
        try:
            while not self._note.ending or self.ledger.slots or (self._doubted and not self._is_cut_off):
                self._turn(now := time.monotonic())
                nap_s = min(max((now - self._changed_at) / 10, _SHORTEST_NAP_S), _LONGEST_NAP_S)
                self._events.wait(nap_s)
        finally:
            self._end_steps()
            self._keepers.close()
        return self._note._replace(room=Shape())

    def attempt_ended(self, watch: _Watch, record: Record | None, problem: str | None) -> None:
        now, path = time.monotonic(), watch.slot.record
        if problem:
            record = _close_for_dead_keeper(path)
            if record is None:
                with contextlib.suppress(OSError):
                    self._offers.put_back(watch.ticket, self._name)
                self._leave(f"it cannot run a step: {problem}", failed=True)
        self.ledger.remove(watch.slot)
        self._busy_at = self._changed_at = now
        if record and record.start and record.void:
            self._start_at = now + _DOUBT_S  # the node allows no more processes
        elif record and record.exit and record.exit.stop != "killed" and not tells_all(record):
            self._start_at = now + _DOUBT_S  # this pilot may be next, and would take a new step with it
            if not record.exit.stop:
                self._doubted[watch.ticket] = self._start_at

    def _turn(self, now: float) -> None:
        if now - self._born_at >= self._brief.lifetime_s:
            self._cut_off("its time was up")
        if self._is_cut_off:
            self._end_steps()
            return
        self.ledger.guard_memory()
        for ticket in [ticket for ticket, until in self._doubted.items() if now >= until]:
            del self._doubted[ticket]
            self._offers.remove(ticket, self._name)
        if now >= self._start_at:
            while not self._note.ending and (item := self._choose(now)):
                self._start(item)
            if self.ledger.slots:
                self._busy_at = now
            elif self._shelf.lacks_time:
                self._leave("the steps that wait would not finish in the time left")
            elif now - self._busy_at >= self._brief.idle_exit_s:
                self._leave("it was idle")
        if now >= self._note_at:
            self._note_at = now + _NOTE_INTERVAL_S
            self._update_note()

    def _choose(self, now: float) -> Item | None:
        items = {item.offer.ticket.job: item for item in self._shelf.heads(now)}
        heads = [
            Head(
                *(job_id, Resources(*offer.need), offer.ticket.priority, order.step_index > 0, since),
                *(offer.expected_s, order.time_limit_s, None, self._passes[job_id]),
            )
            for job_id, (offer, order, since) in items.items()
        ]
        decision = plan(heads, self._capacity, self.ledger.running(), now)
        if decision.passed is not None:
            self._passes[decision.passed] += 1
        return items[decision.start.job_id] if decision.start else None

    def _start(self, item: Item) -> None:
        offer, order, ticket = item.offer, item.order, item.offer.ticket
        self._shelf.drop(ticket)
        # An earlier attempt of the job may be over, with the keeper's word of that still on its way.
        if any(slot.job_id == ticket.job for slot in self.ledger.slots) or not self._offers.claim(
            ticket, self._name
        ):
            return
        try:
            environment = self._environments.of(offer.environment)
        except CannotStart as error:
            if descriptor := create_exclusively(order.record, encode(Exit(time.time(), error=str(error)))):
                os.close(descriptor)
            return
        gpu_ids = self.ledger.free_gpus(offer.need.gpus)
        variables = self._environments.thread_counts(environment, order.variables["JOBFIT_CPUS"])
        if self._shape.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
        slot = Slot(
            *(ticket.job, order.record, str(ticket.lane), Resources(*offer.need)),
            gpu_ids=gpu_ids,
            expected_s=offer.expected_s,
            limit_s=order.time_limit_s,
            may_rerun=offer.may_rerun,
            cpus_are_declared=offer.cpus_are_declared,
        )
        order = order._replace(
            host=os.uname().nodename, environment=environment, variables={**variables, **order.variables}
        )
        self.ledger.add(slot)
        self._note = self._note._replace(steps=self._note.steps + 1)
        self._changed_at = time.monotonic()
        watch = _Watch(self, ticket, slot)
        try:
            self._keepers.run(self._keepers.take(), [order], watch)
        except OSError as error:
            self.attempt_ended(watch, None, str(error))

    def _update_note(self) -> None:
        if not os.path.exists(f"{self._folder}/{BRIEF_FILE}"):
            self._cut_off("it has been given up for lost")
            return
        room = self._shape.room
        for running in self.ledger.running():
            room = Shape(*(max(0, free - held) for free, held in zip(room, running.held[:4], strict=True)))
        note = self._note._replace(room=Shape() if self._note.ending else room, ending=None)
        if note != self._written:
            with contextlib.suppress(OSError):
                write_note(self._folder, self._position, note)
                self._written = note

    def _leave(self, why: str, failed: bool = False) -> None:
        """Once its running steps have ended."""
        if not self._note.ending:
            self._note = self._note._replace(ending=why, failed=failed)

    def _cut_off(self, why: str) -> None:
        self._is_cut_off = True
        self._leave(why)

    def _end_steps(self) -> None:
        for slot in self.ledger.slots:
            record = read_record(slot.record)
            if record and record.start and not record.exit:
                record.start.keeper.send(signal.SIGTERM)


def _close_for_dead_keeper(path: str) -> Record | None:
    """Nothing but this node can end what the keeper left running. None if the step never started."""
    record = read_record(path)
    if not record or not record.start or record.exit:
        return record
    while kill_orphans(path, record.start.pid):
        time.sleep(0.02)
    ending = Exit(time.time(), stop="terminated")
    with open(path, "ab") as file:
        file.write(b"\n" + encode(ending))
    return record._replace(exit=ending)
