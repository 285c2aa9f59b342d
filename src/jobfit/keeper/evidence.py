"""Looks for evidence that an attempt failed for want of memory. An exit code alone is none."""

import os
import re
import time

from jobfit.formats.records import MemoryEvidence
from jobfit.system.cgroups import cgroup_folders
from jobfit.system.processes import read_small, stat_fields
from jobfit.system.tails import read_tail

_REMEMBER_S = 1.0
_LOG_TAIL_BYTES = 8192
_LOG_PHRASES = (
    b"MemoryError",  # Python, and Java's OutOfMemoryError
    b"std::bad_alloc",
    b"Cannot allocate memory",
    b"cannot allocate vector of size",  # R
    b"memory exhausted",  # GNU tools
    b"Out of memory",
)
_GPU_WORDS = (b"cuda", b"gpu", b"hip out of", b"resource_exhausted")  # more of the host's would not help
# srun has other processes, perhaps on other nodes, do the work. It exits with 1 if one is killed for memory.
_SLURMS_WORDS = rb"(?m)^srun: error: \S+ tasks? \S+ Out Of Memory$|Detected \d+ oom.kill event\S* in StepId="


class KernelKills:
    """The kernel's count of out-of-memory kills: in this cgroup where it keeps one, else on the machine."""

    def __init__(self) -> None:
        folders = cgroup_folders("memory", lambda path: os.fsdecode(read_small(path)))
        files = [f"{folder}/{name}" for folder in folders for name in ("memory.events", "memory.oom_control")]
        self._path = _first_that_counts(*files, "/proc/vmstat")
        # Each `srun` has a cgroup beside the script's, and the job's counts the kills in all of them.
        of_job = re.sub(r"/step_batch/.*", "/memory.events", self._path)
        counted = _first_that_counts(of_job, self._path)
        self._descriptor = os.open(counted, os.O_RDONLY)  # opening costs more than reading
        self._at_start = self._earlier = self._later = self._count()
        self._counted_at = time.monotonic()

    def begin_attempt(self) -> None:
        self.forget_old()
        self._at_start = self._earlier = self._later

    def forget_old(self) -> None:
        """Moves the starting count up, since a kill long before an attempt's end was someone else's."""
        if (now := time.monotonic()) - self._counted_at > _REMEMBER_S:
            self._earlier, self._later, self._counted_at = self._later, self._count(), now

    def happened(self) -> bool:
        self._later = self._count()
        return self._later > self._earlier

    def happened_in_own_cgroup(self) -> bool:
        """Tells whether there was a kill in a cgroup that holds only the keeper and its ancestors."""
        if self._count() <= self._at_start:
            return False
        members = set(map(int, read_small(f"{os.path.dirname(self._path)}/cgroup.procs").split()))
        if (pid := os.getpid()) not in members:
            return False
        while fields := stat_fields(pid):
            members.discard(pid)
            pid = int(fields[1])
        return not members

    def _count(self) -> int:
        try:
            _, found, rest = os.pread(self._descriptor, 65536, 0).partition(b"\noom_kill ")
        except OSError:  # the keeper was moved, and its first cgroup is gone
            return 0
        return int(rest.split(None, 1)[0]) if found else 0


def _first_that_counts(*files: str) -> str:
    return next((file for file in files if b"oom_kill " in read_small(file)), os.devnull)


def memory_evidence(kills: KernelKills, stderr_path: str) -> MemoryEvidence | None:
    tail = read_tail(stderr_path, _LOG_TAIL_BYTES)
    if kills.happened_in_own_cgroup() or re.search(_SLURMS_WORDS, tail):
        return "cgroup"
    if kills.happened():
        return "kernel"
    last_lines = tail.splitlines()[-12:]
    of_host = (line for line in last_lines if not any(word in line.lower() for word in _GPU_WORDS))
    return "log" if any(phrase in line for line in of_host for phrase in _LOG_PHRASES) else None
