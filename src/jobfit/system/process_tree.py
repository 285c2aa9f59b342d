"""Finds and measures the processes of an attempt."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from jobfit.system.processes import read_small, send_signal, stat_fields

_PR_SET_CHILD_SUBREAPER = 36
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Member(NamedTuple):
    pid: int
    cpu_s: float
    """With that of the children that it has waited for."""
    resident_bytes: int
    virtual_bytes: int


class Tree(Protocol):
    owns_orphans: bool
    """Every descendant stays below the keeper, so having no child means having no descendant."""

    def members(self, record: str) -> list[Member]: ...

    def clocks(self, members: Sequence[Member]) -> list[int] | None:
        """The exact CPU time of each, where that is cheap to know. While it stands still, nothing happens."""

    def proportional_bytes(self, member: Member) -> int:
        """Its resident size, with each shared page divided among those who share it."""


def own_tree() -> Tree:
    """The best view of this process's descendants that the system gives."""
    pid = os.getpid()
    if os.path.exists(f"/proc/{pid}/task/{pid}/children") and _become_subreaper():
        return KernelTree()
    return PortableTree()


class KernelTree:
    owns_orphans = True

    def members(self, record: str) -> list[Member]:
        found = []
        pending = self._children(os.getpid(), threads=1)
        while pending:
            pid = pending.pop()
            if fields := stat_fields(pid):
                cpu_s = sum(map(int, fields[11:15])) / _TICKS_PER_S
                found.append(Member(pid, cpu_s, int(fields[21]) * _PAGE_BYTES, int(fields[20])))
                pending += self._children(pid, threads=int(fields[17]))
        return found

    def clocks(self, members: Sequence[Member]) -> list[int] | None:
        try:  # the clock ids that clock_getcpuclockid(3) makes, which Python does not offer
            return [time.clock_gettime_ns(~member.pid << 3 | 2) for member in members]
        except OSError:
            return None

    def proportional_bytes(self, member: Member) -> int:
        _, found, rest = read_small(f"/proc/{member.pid}/smaps_rollup").partition(b"\nPss:")
        return int(rest.split(None, 1)[0]) * 1024 if found else member.resident_bytes

    @staticmethod
    def _children(pid: int, threads: int) -> list[int]:
        try:
            tasks = [str(pid)] if threads == 1 else os.listdir(f"/proc/{pid}/task")
        except OSError:
            return []
        return [
            int(word) for task in tasks for word in read_small(f"/proc/{pid}/task/{task}/children").split()
        ]


class PortableTree:
    """For macOS, and kernels that list no children: goes by descent, session and the environment's marker."""

    owns_orphans = False

    def members(self, record: str) -> list[Member]:
        import psutil

        me = os.getpid()
        pids = {child.pid for child in psutil.Process().children(recursive=True)}
        pids.update(marked_pids(record, session=me))
        found = []
        for pid in pids:
            try:
                process = psutil.Process(pid)
                memory, cpu_s = process.memory_info(), sum(process.cpu_times()[:4])
            except psutil.Error:
                continue
            found.append(Member(pid, cpu_s, memory.rss, memory.vms))
        return found

    def clocks(self, members: Sequence[Member]) -> None:
        return None

    def proportional_bytes(self, member: Member) -> int:
        return member.resident_bytes


def marked_pids(record: str, session: int | None = None) -> Iterator[int]:
    """Live processes that carry this attempt's marker or, if one is given, are in the keeper's session."""
    import psutil

    for process in psutil.process_iter():
        try:
            if process.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if os.getsid(process.pid) == session or process.environ().get(MARKER) == record:
                yield process.pid
        except (psutil.Error, OSError):
            continue


def kill_orphans(record: str, session: int | None = None) -> bool:
    """Kill what a dead keeper left running. True if there was anything, so look again."""
    orphans = list(marked_pids(record, session))
    for pid in orphans:
        send_signal(pid, signal.SIGKILL)
    return bool(orphans)


def _become_subreaper() -> bool:
    if sys.platform != "linux":
        return False
    try:
        import ctypes
    except ImportError:
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


MARKER = "JOBFIT_RECORD"
"""Every process of an attempt has this variable, with the path of the attempt's record."""
