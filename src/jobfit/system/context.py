"""What a process passes on to its children, beside its variables: priority, limits, CPUs and groups."""

import functools
import os
import resource
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

_NO_LIMIT = -1  # Versions of Python spell this differently, and what one stores another reads.
_LIMITS = {
    name.removeprefix("RLIMIT_").lower(): number
    for name, number in vars(resource).items()
    if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"
}


class ProcessContext(NamedTuple):
    nice: int
    limits: Mapping[str, Sequence[int]]
    """Each limit has its soft and its hard value."""
    gid: int
    groups: Sequence[int]
    cpus: Sequence[int] | None = None
    """This is None if it may use every CPU."""
    gpus: Sequence[str] | None = None
    """These are the cards that CUDA_VISIBLE_DEVICES names, if that is set."""


def own_context() -> ProcessContext:
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return ProcessContext(
        os.getpriority(os.PRIO_PROCESS, 0),
        {name: _limit(number) for name, number in _LIMITS.items()},
        os.getegid(),
        sorted(os.getgroups()),
        cpus if 0 < len(cpus) < (os.cpu_count() or 0) else None,
    )


def _limit(number: int) -> list[int]:
    return [_NO_LIMIT if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(number)]


def take_on(wanted: ProcessContext) -> Iterator[str]:
    """Changes this process for good, and yields each thing that the system does not allow."""
    own = own_context()
    yield from (f"limit on {name}" for name in set_limits(wanted.limits))
    if wanted.nice != own.nice and not _try(os.setpriority, os.PRIO_PROCESS, 0, wanted.nice):
        yield f"nice value of {wanted.nice} (it had {own.nice})"
    if wanted.cpus and hasattr(os, "sched_setaffinity") and not _try(os.sched_setaffinity, 0, wanted.cpus):
        yield "CPU affinity"
    has_groups = list(wanted.groups) == own.groups or _try(os.setgroups, wanted.groups)
    if not has_groups and (missing := set(wanted.groups) - {*own.groups, own.gid, wanted.gid}):
        yield f"membership of group {', '.join(map(str, sorted(missing)))}"
    if wanted.gid != own.gid and not _try(os.setgid, wanted.gid):
        yield f"group {wanted.gid} (it had {own.gid})"


def set_limits(limits: Mapping[str, Sequence[int]]) -> list[str]:
    """Sets this process's resource limits, and returns the names of those that the system does not allow."""
    changed = (name for name in limits if name in _LIMITS and list(limits[name]) != _limit(_LIMITS[name]))
    return [name for name in changed if not _set_limit(_LIMITS[name], *limits[name])]


def _set_limit(number: int, soft: int, hard: int) -> bool:
    """Sets one resource limit. Only the soft value has an effect, so a lower hard one is no fault."""
    soft, hard = (resource.RLIM_INFINITY if value == _NO_LIMIT else value for value in (soft, hard))
    set_to = functools.partial(_try, resource.setrlimit, number)
    most = resource.getrlimit(number)[1]
    if set_to((soft, hard)) or set_to((soft, most)):
        return True
    set_to((most, most))
    return False


def _try(change: Callable[..., None], *arguments: object) -> bool:
    try:
        change(*arguments)
    except (OSError, ValueError):
        return False
    return True
