"""What is known to be impossible on a cluster before its scheduler is asked."""

from jobfit.model.errors import UnavailableError
from jobfit.model.placement import checkpoint_problem
from jobfit.model.plan import Need
from jobfit.schedulers.adapters import ADAPTERS
from jobfit.schedulers.routing import holders, queues_for, why_none_holds
from jobfit.schedulers.site import Site
from jobfit.settings.clusters import ClusterSettings
from jobfit.system.caller import Caller


def cannot_hold(settings: ClusterSettings, site: Site, need: Need) -> str | None:
    """Returns why no job there can have what was declared."""
    adapter = ADAPTERS[settings.scheduler]
    if (need.nodes or 1) > 1 and not adapter.spans_nodes:
        return f"it needs {need.nodes} nodes, and a job on {settings.scheduler} runs on one"
    queues = queues_for(settings, site, need)
    if problem := why_none_holds(settings, queues, need):
        return problem
    if need.checkpoint:
        limit_s = need.time_s or settings.time_s or holders(queues, need)[0].max_time_s
        return checkpoint_problem(need.checkpoint, limit_s)
    return None


def check_program(settings: ClusterSettings, caller: Caller) -> None:
    usual = ADAPTERS[settings.scheduler].submit_program
    program = settings.commands.get(usual, (usual,))[0]
    if not caller.which(program):
        raise UnavailableError(
            f"cannot submit to {settings.name}: there is no program {program}. Put it on PATH, or name it"
            f" under [clusters.{settings.name}.commands]."
        )
