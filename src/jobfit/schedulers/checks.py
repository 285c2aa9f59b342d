"""What is known to be impossible on a cluster before its scheduler is asked."""

from jobfit.model.errors import InputError, UnavailableError
from jobfit.model.plan import Need
from jobfit.model.units import format_duration, format_size
from jobfit.schedulers.adapters import ADAPTERS
from jobfit.settings.clusters import ClusterSettings
from jobfit.system.caller import Caller


def cannot_hold(settings: ClusterSettings, need: Need) -> str | None:
    """Returns why no job there can have what was declared."""
    if (need.nodes or 1) > 1 and not ADAPTERS[settings.scheduler].spans_nodes:
        return f"it needs {need.nodes} nodes, and a job on {settings.scheduler} runs on one"
    memory_bytes = need.mem if isinstance(need.mem, int) else None
    for key, asked, most, show in (
        ("max_cpus", need.cpus, settings.max_cpus, "{:g} CPUs".format),
        ("max_mem", memory_bytes, settings.max_memory_bytes, format_size),
        ("max_time", need.time_s, settings.max_time_s, format_duration),
    ):
        if asked and most and asked > most:
            return f"it needs {show(asked)}, and {settings.name} gives a job {show(most)} at most ({key})"
    return None


def check_folder(settings: ClusterSettings, folder: str) -> None:
    for text in (*ADAPTERS[settings.scheduler].bad_in_folder, "\n"):
        if text in folder:
            raise InputError(
                f"{settings.scheduler} cannot keep its logs in {folder!r}, because of the {text!r}. "
                "Use a folder without it; for the state directory, set JOBFIT_STATE_DIR."
            )


def check_program(settings: ClusterSettings, caller: Caller) -> None:
    usual = ADAPTERS[settings.scheduler].submit_program
    program = settings.commands.get(usual, (usual,))[0]
    if not caller.which(program):
        raise UnavailableError(
            f"cannot submit to {settings.name}: there is no program {program}. Put it on PATH, or name it"
            f" under [clusters.{settings.name}.commands]."
        )
