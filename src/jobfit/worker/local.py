"""Runs steps on this machine."""

from __future__ import annotations

import logging
import os
import time
from typing import NamedTuple

from jobfit.keeper.order import Order
from jobfit.keeper.records import Exit, LiveUse, Record, read_use
from jobfit.model.errors import InputError
from jobfit.model.plan import Step
from jobfit.model.units import format_size
from jobfit.settings.config import LOCAL
from jobfit.state.attempts import Attempt, Intent, begin_attempt, open_attempts
from jobfit.state.jobs import Job, get_job
from jobfit.state.outcomes import close_attempt, end_job
from jobfit.state.recovery import final_record
from jobfit.worker.admission import Admission, Choice
from jobfit.worker.keepers import KeeperLink, Keepers
from jobfit.worker.ledger import Ledger, Slot
from jobfit.worker.orders import prepare, result_exists
from jobfit.worker.service import Context, Service
from jobfit.worker.window import Window

log = logging.getLogger(__name__)

_MOST_PER_TURN = 100  # others wait for the database meanwhile
_RECHECK_S = 0.25  # for what sends no event: free memory and disk, a settling trial, an adopted attempt
_PAUSE_AFTER_TROUBLE_S = 0.5
_HANDOVER_S = 5.0


class _Watch:
    """Follows one attempt: by its keeper's messages or, if it has no keeper of ours, by its record."""

    def __init__(self, service: LocalService, slot: Slot, serial: int) -> None:
        self._service = service
        self.slot = slot
        self.serial = serial
        self.keeper_just_died = False

    def on_use(self, use: LiveUse) -> None:
        self._service.ledger.note_use(self.slot, use)

    def on_end(self, record: Record | None, problem: str | None) -> None:
        self._service.attempt_ended(self, record, problem)


class _Start(NamedTuple):
    job: Job
    watch: _Watch
    link: KeeperLink
    order: Order


class LocalService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.ledger = Ledger(context.pool)
        self._keepers = Keepers(context.events)
        self._admission = Admission(context, self.ledger)
        self._window = Window(context)
        self._starting: list[_Start] = []
        self._ended: list[tuple[_Watch, Record]] = []
        self._by_record = [self._adopt(a) for a in open_attempts(self.store) if a.cluster == LOCAL]
        self._read_records_at = 0.0
        self._paused_until = 0.0
        self._has_more = False

    def watch(self, now: float) -> None:
        if self._by_record and now >= self._read_records_at:
            self._read_records_at = now + _RECHECK_S
            self._by_record = [watch for watch in self._by_record if not self._read_record(watch)]
        for slot in self.ledger.guard_memory():
            log.info(
                "stopping job %d, which uses %s, to protect the pool",
                slot.job_id,
                format_size(slot.used_bytes),
            )

    def collect(self, now: float) -> None:
        self._has_more = False
        self.ledger.pool = self.context.pool
        self._window.close_if_calm(now)
        ceiling_bytes = self.context.pool.memory_bytes
        for watch, record in self._ended:
            slot = watch.slot
            run = close_attempt(
                self.store, slot.job_id, watch.serial, record, ceiling_bytes, None, slot.crowding > 0
            )
            self.context.models.learn(slot.kind, run)

    def dispatch(self, now: float) -> None:
        for _ in range(_MOST_PER_TURN):
            if now < self._paused_until or not (choice := self._admission.choose(now)):
                break
            self._start(choice, now)
            self.context.heads.advance(choice.candidate.lane.id)
        else:
            self._has_more = True
        self._window.cover([start.job for start in self._starting], now)

    def act(self, now: float) -> None:
        for start in self._starting:
            self._keepers.run(start.link, start.order._replace(local=True), start.watch)
        self._starting.clear()
        self._ended.clear()
        if now >= self._paused_until:
            try:
                self._keepers.keep_warm()
            except OSError:
                self._paused_until = now + _PAUSE_AFTER_TROUBLE_S

    def undo(self) -> None:
        for start in self._starting:
            self.ledger.remove(start.watch.slot)
            self._keepers.give_back(start.link)
        self._starting.clear()
        self._window.undo()

    def due_at(self, now: float) -> float | None:
        if self._has_more:
            return now
        if self._by_record:
            return self._read_records_at
        if self._admission.has_hope or self._paused_until > now or self.ledger.has_overrun():
            return now + _RECHECK_S
        return self._window.due_at()

    def is_running(self) -> bool:
        return bool(self.ledger.slots or self._ended)

    def has_work(self) -> bool:
        return self.is_running() or self._admission.has_hope or self._paused_until > time.monotonic()

    def has_made_a_round(self) -> bool:
        return not self._has_more

    def close(self) -> None:
        # An attempt with no record yet would be taken for one that never reached its keeper.
        deadline = time.monotonic() + _HANDOVER_S
        while time.monotonic() < deadline and not all(
            os.path.exists(s.record) for s in self.ledger.slots.values()
        ):
            self.context.events.wait(0.005)
        self._keepers.close()

    def attempt_ended(self, watch: _Watch, record: Record | None, problem: str | None) -> None:
        if record:
            self.ledger.remove(watch.slot)
            self._ended.append((watch, record))
            return
        if problem:
            log.warning("job %d: %s", watch.slot.job_id, problem)
            self._paused_until = time.monotonic() + _PAUSE_AFTER_TROUBLE_S
        watch.keeper_just_died = problem is not None
        self._by_record.append(watch)
        self._read_records_at = 0.0

    def _read_record(self, watch: _Watch) -> bool:
        """Whether the attempt is over."""
        slot = watch.slot
        try:
            record = final_record(self.store.layout, slot.job_id, watch.serial, watch.keeper_just_died)
        except OSError:
            return False
        if record:
            self.attempt_ended(watch, record, None)
        elif (use := read_use(slot.record)) and use != slot.use:
            self.ledger.note_use(slot, use)
        return record is not None

    def _start(self, choice: Choice, now: float) -> None:
        candidate, sizing = choice.candidate, choice.sizing
        job, grant = candidate.job, sizing.grant
        gpu_ids = self.ledger.free_gpus(grant.gpus)
        # nvidia-smi numbers the cards by their place on the bus; CUDA's default is fastest first.
        gpus = (
            {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if gpu_ids else {}
        )
        intent = Intent(LOCAL, grant, "", candidate.input_bytes, gpu_ids, sizing.why, sizing.expected_s)
        try:
            if result_exists(self.store, job, candidate.scope):
                end_job(self.store, job, "skipped")
                return
            order, products = prepare(
                self.store, self.context.config, job, candidate.scope, grant, sizing.threads, gpus
            )
            link = self._keepers.take()
        except InputError as error:
            begin_attempt(self.store, job, intent._replace(started_at=time.time()))
            close_attempt(
                self.store, job.id, job.serial + 1, Record(exit=Exit(time.time(), error=str(error)))
            )
            return
        except OSError as error:
            self.context.heads.explain(candidate, "resource", f"no keeper can be started: {error}")
            self._paused_until = now + _RECHECK_S
            return
        slot = self._add_slot(job.id, order.record, candidate.lane.kind, job.next_step, intent, choice.device)
        self._starting.append(_Start(job, _Watch(self, slot, job.serial + 1), link, order))
        begin_attempt(
            self.store, job, intent._replace(command=order.display, products=products, started_at=time.time())
        )

    def _adopt(self, attempt: Attempt) -> _Watch:
        """An earlier worker started it. Its grant is held until its record says that it is over."""
        step = get_job(self.store, attempt.job).next_step
        grant = attempt.grant._replace(named=step.need.resources)
        intent = Intent(LOCAL, grant, "", attempt.input_bytes, attempt.gpus, None, attempt.expected_s)
        record = self.store.layout.record(attempt.job, attempt.serial)
        age_s = max(0.0, time.time() - (attempt.started_at or 0))
        return _Watch(
            self, self._add_slot(attempt.job, record, attempt.kind, step, intent, None, age_s), attempt.serial
        )

    def _add_slot(
        self,
        job_id: int,
        record: str,
        kind: str,
        step: Step,
        intent: Intent,
        device: int | None,
        age_s: float = 0.0,
    ) -> Slot:
        slot = Slot(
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
            device=device,
            age_s=age_s,
        )
        self.ledger.add(slot)
        return slot
