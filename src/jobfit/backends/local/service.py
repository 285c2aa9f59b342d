"""Runs steps on this machine."""

from __future__ import annotations

import logging
import os
import time
from typing import NamedTuple

from jobfit.backends.heads import Candidate
from jobfit.backends.keepers import KeeperLink, Keepers
from jobfit.backends.ledger import Ledger, Slot
from jobfit.backends.local.admission import Admission, Choice
from jobfit.backends.local.convoys import followers_of
from jobfit.backends.local.recovery import note_window, open_local_attempts, recover
from jobfit.backends.local.watches import Watch, Watches
from jobfit.backends.local.window import Window
from jobfit.backends.opening import open_attempt
from jobfit.backends.service import Context, Service
from jobfit.formats.orders import Order
from jobfit.formats.records import read_record
from jobfit.model.plan import LOCAL, Step
from jobfit.model.units import format_size
from jobfit.queue.attempts import Attempt, Intent
from jobfit.queue.jobs import Job, get_job
from jobfit.queue.lifecycle import mark_started
from jobfit.queue.outcomes import close_attempt

log = logging.getLogger(__name__)

_MOST_PER_TURN = 100  # others wait for the database meanwhile
_RECHECK_S = 0.25  # for what sends no event: free memory and disk, a settling trial
_PAUSE_AFTER_TROUBLE_S = 0.5
_HANDOVER_S = 5.0


class _Start(NamedTuple):
    job: Job
    watch: Watch
    order: Order


class LocalService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._ledger = Ledger(context.pool)
        self._watches = Watches(self.store.layout, self._ledger)
        self._keepers = Keepers(context.events)
        self._admission = Admission(context, self._ledger)
        self._window = Window(context)
        self._starting: list[tuple[KeeperLink, list[_Start]]] = []
        self._has_more = False
        with self.store.transaction():
            recover(self.store, context.pool.memory_bytes)
        for attempt in open_local_attempts(self.store):
            self._adopt(attempt)

    def watch(self, now: float) -> None:
        self._watches.look(now)
        for slot in self._ledger.guard_memory():
            log.info("stopping job %d at %s to protect the pool", slot.job_id, format_size(slot.used_bytes))

    def collect(self, now: float) -> None:
        self._has_more = False
        self._ledger.pool = self.context.pool
        self._window.close_if_calm(now)
        for watch in self._watches.begun:
            if (found := read_record(watch.slot.record)) and found.start:
                mark_started(self.store, watch.slot.job_id, watch.serial, found.start)
        ceiling_bytes = self.context.pool.memory_bytes
        for watch, record in self._watches.ended:
            slot, crowded = watch.slot, watch.slot.crowding > 0
            run = close_attempt(self.store, slot.job_id, watch.serial, record, ceiling_bytes, None, crowded)
            self.context.models.learn(slot.kind, run)

    def dispatch(self, now: float) -> None:
        for _ in range(_MOST_PER_TURN):
            if self._is_paused(now) or not (choice := self._admission.choose(now)):
                break
            self._start(choice, now)
            self.context.heads.advance(choice.candidate.lane.id)
        else:
            self._has_more = True
        self._window.cover([start.job for _, starts in self._starting for start in starts], now)

    def act(self, now: float) -> None:
        for link, starts in self._starting:
            convoy = self._watches.follow([start.watch for start in starts])
            self._keepers.run(link, [start.order for start in starts], convoy)
        for watch in self._watches.begun:
            watch.is_stored_as_started = True
        for news in (self._starting, self._watches.begun, self._watches.ended):
            news.clear()
        if not self._is_paused(now):
            try:
                self._keepers.keep_warm()
            except OSError:
                self._watches.trouble_at = now

    def undo(self) -> None:
        for link, starts in self._starting:
            self._ledger.remove(starts[0].watch.slot)
            self._keepers.give_back(link)
        self._starting.clear()
        self._window.undo()

    def due_at(self, now: float) -> float | None:
        if self._has_more:
            return now
        is_unsettled = self._admission.has_hope or self._is_paused(now) or self._ledger.has_overrun()
        due = (now + _RECHECK_S if is_unsettled else None, self._watches.due_at(), self._window.due_at())
        return min((max(now, at) for at in due if at is not None), default=None)

    def is_running(self) -> bool:
        return bool(self._ledger.slots or self._watches.ended)

    def has_work(self) -> bool:
        waits_for_keeper = self._is_paused(time.monotonic()) and bool(self.context.heads.on(LOCAL))
        return self.is_running() or self._admission.has_hope or waits_for_keeper

    def has_made_a_round(self) -> bool:
        return not self._has_more

    def close(self) -> None:
        # An attempt with no record yet would be taken for one that never reached its keeper.
        deadline = time.monotonic() + _HANDOVER_S
        while time.monotonic() < deadline and not all(os.path.exists(s.record) for s in self._ledger.slots):
            self.context.events.wait(0.005)
        self._keepers.close()

    def hand_over(self) -> None:
        """With all that it started on disk, a later reboot need not doubt any waiting job."""
        note_window(self.store, ())

    def _is_paused(self, now: float) -> bool:
        return now < self._watches.trouble_at + _PAUSE_AFTER_TROUBLE_S

    def _start(self, choice: Choice, now: float) -> None:
        try:
            link = self._keepers.take()
        except OSError as error:
            self.context.heads.explain(choice.candidate, "resource", f"no keeper can be started: {error}")
            self._watches.trouble_at = now
            return
        starts: list[_Start] = []
        try:
            for candidate in (choice.candidate, *followers_of(self.context, self._admission, choice, now)):
                if start := self._open(candidate, choice, is_first=not starts):
                    starts.append(start)
        finally:
            if starts:
                self._ledger.add(starts[0].watch.slot)
                self._starting.append((link, starts))
            else:
                self._keepers.give_back(link)

    def _open(self, candidate: Candidate, choice: Choice, is_first: bool) -> _Start | None:
        """None if the job has ended instead."""
        job, sizing = candidate.job, choice.sizing
        gpu_ids = self._ledger.free_gpus(sizing.grant.gpus)
        # nvidia-smi numbers the cards by their place on the bus; CUDA's default is fastest first.
        gpus = (
            {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if gpu_ids else {}
        )
        sized = (candidate.input_bytes, gpu_ids, sizing.why, sizing.expected_s)
        intent = Intent(
            "local", LOCAL, sizing.grant, "", *sized, started_at=time.time() if is_first else None
        )
        if not (order := open_attempt(self.context, candidate, intent, sizing.threads, gpus)):
            return None
        slot = _slot(job.id, order.record, candidate.lane.kind, job.next_step, intent, choice.device)
        return _Start(job, Watch(slot, job.serial + 1, is_first), order)

    def _adopt(self, attempt: Attempt) -> None:
        """An earlier worker started it. Its grant is held until its record says that it is over."""
        step = get_job(self.store, attempt.job).next_step
        grant = attempt.grant._replace(named=step.need.resources)
        intent = Intent(
            "local", LOCAL, grant, "", attempt.input_bytes, attempt.gpus, None, attempt.expected_s
        )
        record = self.store.layout.record(attempt.job, attempt.serial)
        age_s = max(0.0, time.time() - attempt.started_at) if attempt.started_at else 0.0
        slot = _slot(attempt.job, record, attempt.kind, step, intent, None, age_s)
        self._watches.adopt(Watch(slot, attempt.serial, attempt.started_at is not None))


def _slot(
    job_id: int, record: str, kind: str, step: Step, intent: Intent, device: int | None, age_s: float = 0.0
) -> Slot:
    return Slot(
        job_id,
        record,
        kind,
        intent.grant,
        gpu_ids=intent.gpu_ids,
        input_bytes=intent.input_bytes,
        expected_s=intent.expected_s,
        limit_s=step.need.time_s,
        may_rerun=step.rerun,
        cpus_are_declared=step.need.cpus is not None,
        memory_is_guessed=step.need.mem is None and intent.expected_s is None,
        device=device,
        age_s=age_s,
    )
