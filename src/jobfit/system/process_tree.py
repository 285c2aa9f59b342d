"""Finds and measures the processes of an attempt."""

import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobfit.system.processes import read_small, send_signal, stat_fields

_PR_SET_CHILD_SUBREAPER = 36
_SHARING_MATTERS_BYTES = 32 << 20
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Member(NamedTuple):
    pid: int
    cpu_s: float
    """With that of the children that it has waited for."""
    resident_bytes: int
    virtual_bytes: int


class Memory(NamedTuple):
    """What processes hold. A page that several of them share counts once."""

    anonymous_bytes: int
    shared_memory_bytes: int = 0
    """This is mapped from files that live in memory, such as those in /dev/shm."""
    file_bytes: int = 0
    """This is the most that one of them maps from files on disk. The kernel can take those pages back."""


class Tree:
    """Finds a step's processes by descent, session and marker, which works on any system."""

    owns_orphans = False
    """Whether every descendant stays below the keeper, so that having no child means having no descendant."""
    tracer = 0
    """The pid of a child of the keeper's that is no part of the step, or 0."""
    warm = 0
    """The pid of the warm process that has forked the step, or 0. Only its children are part of the step."""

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

    def clocks(self, members: Sequence[Member]) -> list[int] | None:
        """Returns the exact CPU time of each member, or None where that is not cheap to know."""
        return None

    def memory(self, members: Sequence[Member]) -> Memory:
        return Memory(sum(member.resident_bytes for member in members))


def own_tree() -> Tree:
    """Returns the best view of this process's descendants that the system gives."""
    pid = os.getpid()
    if os.path.exists(f"/proc/{pid}/task/{pid}/children") and _become_subreaper():
        return KernelTree()
    return Tree()


class KernelTree(Tree):
    """Finds them in the kernel's lists of children, which is quicker and misses none."""

    owns_orphans = True

    def members(self, record: str) -> list[Member]:
        found = []
        pending = [pid for pid in children_of(os.getpid(), threads=1) if pid != self.tracer]
        while pending:
            pid = pending.pop()
            if fields := stat_fields(pid):
                cpu_s = sum(map(int, fields[11:15])) / _TICKS_PER_S
                if pid != self.warm:
                    found.append(Member(pid, cpu_s, int(fields[21]) * _PAGE_BYTES, int(fields[20])))
                pending += children_of(pid, threads=int(fields[17]))
        return found

    def clocks(self, members: Sequence[Member]) -> list[int] | None:
        try:  # the clock ids that clock_getcpuclockid(3) makes, which Python does not offer
            return [time.clock_gettime_ns(~member.pid << 3 | 2) for member in members]
        except OSError:
            return None

    def memory(self, members: Sequence[Member]) -> Memory:
        each = {
            m.pid: Memory(*_sizes(f"/proc/{m.pid}/status", b"RssAnon", b"RssShmem", b"RssFile"))
            for m in members
        }
        held = sorted((m.anonymous_bytes + m.shared_memory_bytes for m in each.values()), reverse=True) or [0]
        file_bytes = max((memory.file_bytes for memory in each.values()), default=0)
        anonymous, shared = (sum(memory[field] for memory in each.values()) for field in (0, 1))
        if sum(held[1:]) < _SHARING_MATTERS_BYTES:
            return Memory(anonymous, shared, file_bytes)
        holders = [pid for pid, memory in each.items() if memory.anonymous_bytes]
        names = (b"Pss_Anon", b"Pss_Shmem", b"Pss", b"Private_Dirty", b"Shared_Dirty")
        of_anonymous, of_shared, of_all, private, common = zip(
            *(_sizes(f"/proc/{pid}/smaps_rollup", *names) for pid in holders), strict=True
        )
        # Older kernels do not split the proportional size, and none shows that of another user's process.
        shared = min(shared, sum(of_shared))
        total = min(sum(held), sum(of_anonymous) + shared or sum(of_all) or sum(held))
        if not all(stat_fields(pid)[21:22] not in ([], [b"0"]) for pid in holders):
            # One left during the reading, so the shares of those read after it have grown.
            total = min(total, sum(private) + max(common))
        return Memory(max(total, held[0]) - shared, shared, file_bytes)


def children_of(pid: int, threads: int | None = None) -> list[int]:
    try:
        tasks = [str(pid)] if threads == 1 else os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(word) for task in tasks for word in read_small(f"/proc/{pid}/task/{task}/children").split()]


def bytes_moved(pid: int) -> int:
    """Returns what a process and its ended children have read and written, or 0 if unknown."""
    return sum(map(int, read_small(f"/proc/{pid}/io").split()[1:4:2]))


def marked_pids(record: str, session: int | None = None) -> Iterator[int]:
    """Yields the live processes that carry this attempt's marker, or are in the given session."""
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
    """Kills what a dead keeper left running, and returns whether there was anything."""
    orphans = list(marked_pids(record, session))
    for pid in orphans:
        send_signal(pid, signal.SIGKILL)
    return bool(orphans)


def _sizes(path: str, *names: bytes) -> list[int]:
    """Reads lines such as `Pss: 12 kB`. One that is missing counts as 0."""
    text = read_small(path)
    return [1024 * int((text.partition(b"\n%s:" % name)[2] or b"0").split(None, 1)[0]) for name in names]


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
