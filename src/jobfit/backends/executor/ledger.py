"""The attempts that hold a part of the pool, and what is left of it."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobfit.formats.records import LiveUse, nudge, request_stop
from jobfit.model.resources import Resources, Usage
from jobfit.policy.guard import Watched, choose_victims
from jobfit.policy.planner import Capacity, Running
from jobfit.policy.sizing import Sibling
from jobfit.settings.pool import Pool
from jobfit.system.machine import Machine, file_system_of, is_crowded

_MEMORY_READING_LASTS_S = 0.1
_OWN_MEMORY_BYTES = 128 << 20
_SATURATED = 0.9
_MATERIAL_GROWTH = 1.05
_CLEARLY_MORE_CPU = 1.25


@dataclass(eq=False)
class Slot:
    """An attempt that a keeper has been given, or is about to be."""

    job_id: int
    serial: int
    record: str
    kind: str
    grant: Resources
    running: Running
    gpu_ids: Sequence[str] = ()
    input_bytes: int | None = None
    may_rerun: bool = False
    cpus_are_declared: bool = False
    memory_is_guessed: bool = False
    device: int | None = None
    """This is the file system that it is expected to fill."""
    is_known_to_run: bool = True
    is_withdrawn: bool = False
    stopping: bool = False
    keeper_problem: str | None = None
    use: LiveUse | None = None
    grown_to_bytes: int = 0
    grew_at: float = field(default_factory=time.monotonic)
    crowding: int = 0
    """This counts the samples that found the machine crowded, less those that did not."""

    @property
    def used_bytes(self) -> int:
        return self.use.memory_bytes if self.use else 0


class Ledger:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.slots: list[Slot] = []
        self._machine = Machine()
        self._reachable_bytes = 0
        self._memory_read_at = float("-inf")

    def add(self, slot: Slot) -> None:
        self.slots.append(slot)
        self._machine.count_start(slot.grant.millicpus)

    def remove(self, slot: Slot) -> None:
        self.slots.remove(slot)

    def note_use(self, slot: Slot, use: LiveUse) -> None:
        """From now on the attempt counts as the larger of its grant and its use.

        One that waits for other jobs would hold their room for ever, so it lends them its CPUs, and gives up
        memory that was only a guess.
        """
        slot.use = use
        slot.crowding += 1 if is_crowded() or self._is_packed_too_tightly() else -1
        if use.peak_bytes > slot.grown_to_bytes * _MATERIAL_GROWTH:
            slot.grown_to_bytes, slot.grew_at = use.peak_bytes, time.monotonic()
        if use.waits and slot.memory_is_guessed:
            slot.grant = slot.grant._replace(memory_bytes=min(slot.grant.memory_bytes, 2 * use.peak_bytes))
        grant = slot.grant
        millicpus = round(use.cpus * 1000 * self.pool.scale)
        if use.waits:
            millicpus = 0
        elif slot.cpus_are_declared or millicpus < grant.millicpus * _CLEARLY_MORE_CPU:
            millicpus = grant.millicpus
        memory_bytes, disk_bytes = (
            max(grant.memory_bytes, use.memory_bytes),
            max(grant.disk_bytes, use.disk_bytes),
        )
        held = grant._replace(millicpus=millicpus, memory_bytes=memory_bytes, disk_bytes=disk_bytes)
        slot.running = slot.running._replace(held=held, waits=use.waits)

    def _is_packed_too_tightly(self) -> bool:
        """Under a CPU quota or an affinity, the pool can be crowded on a machine that is not."""
        if self.pool.scale >= 1:
            return False
        used_cpus = sum(slot.use.cpus for slot in self.slots if slot.use)
        return used_cpus * 1000 >= _SATURATED * self.pool.millicpus

    def running(self) -> list[Running]:
        return [slot.running for slot in self.slots]

    def lenders(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.running.waits]

    def capacity(self, now: float) -> Capacity:
        pool = self.pool
        if now - self._memory_read_at > _MEMORY_READING_LASTS_S:
            used_bytes = sum(slot.used_bytes for slot in self.slots)
            self._reachable_bytes = self._machine.available_memory_bytes() + used_bytes
            self._memory_read_at = now
        idle = self._machine.idle_millicpus(now) if pool.guaranteed_millicpus < pool.millicpus else 0
        # Where the pool is all of a cgroup, a step that needs it all would wait for jobfit to leave.
        memory_bytes = self._reachable_bytes + (0 if self.slots else _OWN_MEMORY_BYTES)
        return Capacity(pool.resources, memory_bytes, pool.guaranteed_millicpus, idle, pool.reserve_after_s)

    def free_memory_bytes(self, capacity: Capacity) -> int:
        held_bytes = sum(slot.running.held.memory_bytes for slot in self.slots)
        return max(0, min(self.pool.memory_bytes, capacity.memory_bytes) - held_bytes)

    def disk_room(self, folder: str) -> tuple[int, int]:
        """Returns the folder's device, and what is free on it once running steps have written theirs."""
        device, free_bytes = file_system_of(folder)
        for slot in self.slots:
            if slot.device == device:
                free_bytes -= max(0, slot.grant.disk_bytes - (slot.use.disk_bytes if slot.use else 0))
        return device, free_bytes

    def siblings(self, kind: str, now: float) -> list[Sibling]:
        return [
            Sibling(
                now - slot.running.started_at,
                now - slot.grew_at,
                Usage(slot.use.cpus, slot.use.peak_bytes) if slot.use else Usage(),
                slot.grant,
                slot.input_bytes,
            )
            for slot in self.slots
            if slot.kind == kind
        ]

    def overrunning_kinds(self) -> set[str]:
        return {slot.kind for slot in self.slots if slot.used_bytes > slot.grant.memory_bytes}

    def guard_memory(self) -> list[Slot]:
        """Stop the attempts that threaten the pool, and return them."""
        if not self.overrunning_kinds():
            return []
        watched = [
            Watched(key, s.grant.memory_bytes, s.used_bytes, s.may_rerun, s.running.started_at, s.stopping)
            for key, s in enumerate(self.slots)
        ]
        pool, available_bytes = self.pool, self._machine.available_memory_bytes()
        keys = choose_victims(watched, pool.memory_bytes, pool.memory_is_user_set, available_bytes)
        for key in keys:
            with contextlib.suppress(OSError):  # a full disk: try again at the next look
                _stop_for_memory(self.slots[key])
        return [self.slots[key] for key in keys if self.slots[key].stopping]


def _stop_for_memory(slot: Slot) -> None:
    request_stop(slot.record, "out-of-memory")
    slot.stopping = True
    nudge(slot.record)
