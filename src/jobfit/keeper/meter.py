"""Measures an attempt: kernel accounting for processes that have ended, samples for those that live."""

import os
import resource
import sys
import time

from jobfit.formats.orders import Order
from jobfit.formats.records import LiveUse
from jobfit.keeper.memory_files import MemoryFiles
from jobfit.model.resources import Usage
from jobfit.system.launchers import LAUNCHERS
from jobfit.system.process_tree import Member, Tree, bytes_moved
from jobfit.system.processes import read_small

FIRST_SAMPLE_S = 0.02
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_SHORTEST_INTERVAL_S, _BUSY_INTERVAL_S, _QUIET_INTERVAL_S = 0.04, 0.2, 2.0
_GROWING_INTERVAL_S, _GROWING_BYTES = 0.015, 4 << 20
_MEASURING_SHARE = 0.05  # of one core, at most
_CPU_WINDOW_S = 0.5  # the kernel counts CPU time in ticks of 10 ms
_IDLE_WINDOW_S = 2.0
_YOUNG_S = 0.5
_IDLE_CPUS, _IDLE_BYTES_PER_S = 0.1, 1 << 20  # A loop that sleeps and polls stays below these.


class Meter:
    def __init__(self, tree: Tree, order: Order) -> None:
        self._tree = tree
        self._record = order.record
        self._files = MemoryFiles(order.display)
        self._mapped_bytes = 0
        self._sampled_at_s = self._byte_seconds = 0.0
        self._ended_cpu_s = 0.0
        self._largest_ended_bytes = 0
        self._peak_bytes = 0
        self._peak_virtual_bytes = 0
        self._members: list[Member] = []
        self._clocks: list[int] | None = None
        self._changed_at_s = 0.0
        self._cpu_mark = (0.0, 0.0)
        self._cpus = 0.0
        self._idle_mark = (0.0, 0.0, 0)
        self._is_idle = False
        self._hands_work_over = False
        self.memory_bytes = 0
        self.disk_bytes: int | None = None

    def count_ended(self, usage: resource.struct_rusage) -> None:
        self.count(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)

    def count(self, cpu_s: float, largest_resident: int = 0) -> None:
        """Adds the use of processes that are no longer sampled, in the units of `getrusage`."""
        self._ended_cpu_s += cpu_s
        self._largest_ended_bytes = max(self._largest_ended_bytes, largest_resident * _MAXRSS_UNIT)

    def count_disk(self, growth_bytes: int) -> None:
        self.disk_bytes = max(self.disk_bytes or 0, growth_bytes)

    def sample(self, age_s: float) -> float:
        """Measures the living processes, and returns the seconds until that is worth doing again."""
        began = time.thread_time()
        self._byte_seconds += self.memory_bytes * (age_s - self._sampled_at_s)
        members, before_bytes, self._sampled_at_s = self._look(), self.memory_bytes, age_s
        if members is not self._members or self._files.held_bytes:
            self._changed_at_s = self._changed_at_s if members == self._members else age_s
            self._members = members
            self._hands_work_over = self._hands_work_over or any(
                os.fsdecode(read_small(f"/proc/{member.pid}/comm")).rstrip() in LAUNCHERS
                for member in members
            )
            self._files.sample([member.pid for member in members])
            # A young call has nearly all pages of its warm process, and counting shared ones once is slow.
            warm = [Member(self._tree.warm, 0, 0, 0)] if self._tree.warm and age_s > _YOUNG_S else []
            anonymous_bytes, shared_bytes, mapped_bytes = self._tree.memory(members + warm)
            self.memory_bytes = anonymous_bytes + max(shared_bytes, self._files.held_bytes)
            self._mapped_bytes = max(self._mapped_bytes, mapped_bytes)
            self._peak_bytes = max(self._peak_bytes, self.memory_bytes)
            self._peak_virtual_bytes = max(self._peak_virtual_bytes, sum(m.virtual_bytes for m in members))
        cpu_s = self._ended_cpu_s + sum(member.cpu_s for member in members)
        self._judge_idleness(age_s, cpu_s)
        marked_at_s, marked_cpu_s = self._cpu_mark
        if age_s - marked_at_s >= min(_CPU_WINDOW_S, marked_at_s + 0.1):
            self._cpus = max(0.0, cpu_s - marked_cpu_s) / (age_s - marked_at_s)
            self._cpu_mark = (age_s, cpu_s)
        quiet_s = age_s - self._changed_at_s
        interval_s = max(
            _SHORTEST_INTERVAL_S, min(age_s / 40, _BUSY_INTERVAL_S), min(quiet_s / 12, _QUIET_INTERVAL_S)
        )
        if self.memory_bytes > before_bytes + _GROWING_BYTES:  # The guard may have to act at once.
            return max(_GROWING_INTERVAL_S, (time.thread_time() - began) / (4 * _MEASURING_SHARE))
        return max(interval_s, (time.thread_time() - began) / _MEASURING_SHARE)

    @property
    def mean_bytes(self) -> int:
        is_known = self._sampled_at_s and not self._hands_work_over
        return int(self._byte_seconds / self._sampled_at_s) if is_known else 0

    def live(self) -> LiveUse:
        sizes = self.memory_bytes, self._peak_bytes, self.disk_bytes or 0
        return LiveUse(round(self._cpus, 2), *sizes, idle=self._is_idle and not self._hands_work_over)

    def total(self, duration_s: float) -> Usage:
        if self._hands_work_over:  # A figure for the launcher alone would be learned as the step's need.
            return Usage(disk_bytes=self.disk_bytes)
        # The kernel's peak for a child starts from its spawner's, so up to the keeper's it is a mere bound.
        peak_bytes = self._peak_bytes or self._largest_ended_bytes
        if self._largest_ended_bytes - self._mapped_bytes > peak_bytes:
            own_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
            if self._largest_ended_bytes > own_bytes:
                peak_bytes = self._largest_ended_bytes - self._mapped_bytes
        cpus = round(self._ended_cpu_s / duration_s, 3) if duration_s > 0 else None
        virtual_bytes = max(self._peak_virtual_bytes, peak_bytes) if self._peak_virtual_bytes else None
        return Usage(cpus, peak_bytes or None, self.disk_bytes, virtual_bytes)

    def _judge_idleness(self, age_s: float, cpu_s: float) -> None:
        marked_at_s, marked_cpu_s, marked_bytes = self._idle_mark
        if (window_s := age_s - marked_at_s) >= _IDLE_WINDOW_S:
            moved_bytes = sum(bytes_moved(member.pid) for member in self._members)
            self._idle_mark = (age_s, cpu_s, moved_bytes)
            self._is_idle = (
                cpu_s - marked_cpu_s < _IDLE_CPUS * window_s
                and abs(moved_bytes - marked_bytes) < _IDLE_BYTES_PER_S * window_s
            )

    def _look(self) -> list[Member]:
        """Lists the step's processes, or reuses the last list if none of them has run since."""
        before, self._clocks = self._clocks, self._tree.clocks(self._members)
        return self._members if before and before == self._clocks else self._tree.members(self._record)
