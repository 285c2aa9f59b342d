"""What this process may use of the machine: cores, affinity, cgroup quotas and a scheduler's allocation."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jobfit.model.units import MIB, parse_size
from jobfit.system.allocation import ad_number, allocation_id, is_beside_allocation
from jobfit.system.caller import Caller, visible_gpus
from jobfit.system.cgroups import cgroup_folders

_SUBMIT_PROGRAMS = ("sbatch", "condor_submit", "qsub", "bsub")
_SLOT_AD = "_CONDOR_MACHINE_AD"
_PATIENCE_S = 5
WHOLE_MEMORY = "the machine's memory"


class Limit(NamedTuple):
    amount: float
    source: str


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def physical_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cpu_limit(caller: Caller) -> Limit:
    limits = [Limit(os.cpu_count() or 1, "the machine's cores")]
    if hasattr(os, "sched_getaffinity"):
        limits.append(Limit(len(os.sched_getaffinity(0)), "the CPU affinity"))
    limits += [Limit(cpus, "the cgroup's quota") for cpus in cgroup_cpus(cgroup_folders("cpu", read_text))]
    limits += [Limit(cpus, "the allocation") for cpus in _allocated_cpus(caller.environment)]
    return min(limits, key=lambda limit: limit.amount)


def memory_limit(caller: Caller) -> Limit:
    limits = [Limit(physical_memory_bytes(), WHOLE_MEMORY)]
    folders = cgroup_folders("memory", read_text)
    limits += [Limit(size, "the cgroup's limit") for _, size in cgroup_memory_limits(folders)]
    limits += [Limit(size, "the allocation") for size in _allocated_memory(caller.environment)]
    if not _allocated_memory(caller.environment):
        limits += [Limit(size, "the allocation") for size in _memory_by_slurm(caller)]
    return min(limits, key=lambda limit: limit.amount)


def cgroup_cpus(folders: list[str]) -> Iterator[float]:
    for folder in folders:
        words = read_text(f"{folder}/cpu.max").split()
        quota, period = words or (
            read_text(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        )
        if quota.isdecimal() and period.isdecimal():
            yield int(quota) / int(period)


def cgroup_memory_limits(folders: list[str]) -> Iterator[tuple[str, int]]:
    """Yields each folder that has a limit, with the limit."""
    for folder in folders:
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            text = read_text(f"{folder}/{name}").strip()
            if text.isdecimal() and int(text) < 1 << 60:
                yield folder, int(text)


def login_node_program(caller: Caller) -> str | None:
    """Names a scheduler's submit command, if there is one on PATH and this is no allocation."""
    if allocation_id(caller.environment):
        return None
    return next((program for program in _SUBMIT_PROGRAMS if caller.which(program)), None)


def reach_whole_machine(caller: Caller) -> None:
    """Drops the CPU affinity and GPU choice inherited from a shell, since a worker serves all shells."""
    if allocation_id(caller.environment):
        return
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    # nvidia-smi gives only numbers, which could not be told from cards that go by other names.
    if all(map(str.isdecimal, visible_gpus(caller.environment) or ())) and caller.which("nvidia-smi"):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)


def _allocated_cpus(variables: Mapping[str, str]) -> list[int]:
    if is_beside_allocation(variables):
        return []
    names = ["SLURM_CPUS_ON_NODE", "NSLOTS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC"]
    # A batch script has the CPUs of all the node's tasks. One of several tasks of an `srun` has its own.
    if variables.get("SLURM_STEP_NUM_TASKS", "1") != "1" or "SLURM_CPUS_ON_NODE" not in variables:
        names.append("SLURM_CPUS_PER_TASK")
    texts = [*(variables.get(name, "") for name in names), ad_number(variables.get(_SLOT_AD), "Cpus")]
    # PBS gives the threads of one rank, and a line for each rank. Elsewhere, NCPUS means other things.
    threads = _positive([variables.get("NCPUS", "")]) if "PBS_JOBID" in variables else []
    hosts = read_text(variables.get("PBS_NODEFILE", "")).split()
    return [*_positive(texts), *(each * (hosts.count(hosts[0]) if hosts else 1) for each in threads)]


def _allocated_memory(variables: Mapping[str, str]) -> list[int]:
    if is_beside_allocation(variables):
        return []
    sizes = _positive([variables.get("SLURM_MEM_PER_NODE", ""), ad_number(variables.get(_SLOT_AD), "Memory")])
    for per_cpu in _positive([variables.get("SLURM_MEM_PER_CPU", "")]):
        sizes.append(per_cpu * min(_allocated_cpus(variables), default=1))
    return [size * MIB for size in sizes]


def _memory_by_slurm(caller: Caller) -> list[int]:
    """Asks Slurm for the job's memory, for which `srun` may set no variable."""
    variables = caller.environment
    if not (variables.get("SLURMD_NODENAME") and (job_id := variables.get("SLURM_JOB_ID"))):
        return []
    import subprocess

    try:
        argv = ["scontrol", "show", "job", job_id]
        shown = subprocess.check_output(argv, env=variables, stderr=subprocess.DEVNULL, timeout=_PATIENCE_S)
    except (OSError, subprocess.SubprocessError):
        return []
    cpus = min(_allocated_cpus(variables), default=1)
    found = re.findall(r"MinMemory(Node|CPU)=([1-9][\d.]*[KMGT])", os.fsdecode(shown))
    return [parse_size(size) * (cpus if per == "CPU" else 1) for per, size in found[:1]]


def _positive(texts: list[str]) -> list[int]:
    return [int(text) for text in texts if text.isdecimal() and int(text) > 0]
