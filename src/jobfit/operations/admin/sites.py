"""What the schedulers here tell about their queues, in words and as configuration."""

import json
from collections.abc import Iterator

from jobfit.model.text import count_of
from jobfit.model.units import MIB, format_duration, format_size
from jobfit.schedulers.site import ask_site
from jobfit.settings.clusters import ClusterSettings
from jobfit.settings.queues import SchedulerQueue
from jobfit.system.caller import Caller


def usual_clusters(caller: Caller) -> list[ClusterSettings]:
    """Returns the clusters that need no table. `qsub` may be any of several schedulers', so it is no sign."""
    programs = {"slurm": "sbatch", "htcondor": "condor_submit", "lsf": "bsub"}
    return [ClusterSettings(name, name) for name, program in programs.items() if caller.which(program)]


def describe(queue: SchedulerQueue) -> str:
    limits = [
        queue.max_time_s and format_duration(queue.max_time_s),
        queue.max_cpus and count_of(queue.max_cpus, "CPU"),
        queue.max_memory_bytes and format_size(queue.max_memory_bytes),
        *(count_of(count, f"{name} GPU".lstrip()) for name, count in (queue.gpus or {}).items()),
    ]
    role = " (the default)" if queue.is_default else "" if queue.is_open else " (only if named)"
    told = ", ".join(limit for limit in limits if isinstance(limit, str))
    return f"queue {queue.name or 'of the pool'}{role}: {f'up to {told}' if told else 'no limits are told'}"


def found_as_configuration(caller: Caller) -> str:
    """Writes the schedulers' queues as TOML, commented out since limits in a file go out of date."""
    return "".join(f"{line}\n" for cluster in usual_clusters(caller) for line in _lines(cluster, caller))


def _lines(cluster: ClusterSettings, caller: Caller) -> Iterator[str]:
    queues = [queue for queue in ask_site(cluster, caller.environment) or () if queue.name and queue.is_open]
    if queues:
        yield f"\n## These are the queues of {cluster.name}. jobfit keeps to their limits with no table."
        yield "## List them to choose which are used: a step goes to the first that holds it."
    for queue in sorted(queues, key=lambda queue: (bool(queue.gpus), queue.max_time_s or 1e12)):
        values = {
            "name": queue.name,
            "max_time": queue.max_time_s and f"{queue.max_time_s // 60:.0f}m",
            "max_cpus": queue.max_cpus,
            "max_mem": queue.max_memory_bytes and f"{queue.max_memory_bytes // MIB}M",
            "gpus": [f"{name}:{count}" if name else count for name, count in (queue.gpus or {}).items()],
        }
        yield f"\n# [[clusters.{cluster.name}.queues]]"
        yield from (f"# {key} = {json.dumps(value)}" for key, value in values.items() if value)
