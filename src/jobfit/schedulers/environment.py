"""Which variables travel with a job to a node, and which belong to a host or to an allocation."""

import re
import shlex
from collections.abc import Collection, Mapping

from jobfit.settings.clusters import ClusterSettings
from jobfit.system.allocation import job_marker

_OF_A_HOST = (
    "_|PWD|OLDPWD|SHLVL|HOST|HOSTNAME|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|TMUX|"
    "TMUX_PANE|STY|SSH_(?:AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|XDG_(?:RUNTIME_DIR|SESSION_.*)|"
    "KRB5CCNAME|JOBFIT_(?:HOST|TASK|QUEUE_HOST)|(?:CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|"
    "ZE_AFFINITY_MASK"
)
# Outside an allocation, such a variable can only be the user's own.
_OF_AN_ALLOCATION = (
    "(?:SLURM|SLURMD|PBS|LSB|PMI|PMIX|_CONDOR)_.*|OMPI_COMM_WORLD_.*|SRUN_(?:DEBUG|CPUS_PER_TASK)|"
    "SGE_(?:O_.*|TASK_.*|STD.*_PATH|JOB_SPOOL_DIR|CWD_PATH|ACCOUNT|BINDING|HGR_.*|RSH_COMMAND)|"
    "LS_(?:JOBPID|SUBCWD|EXECCWD)"
)
# These match the patterns above, but say where the cluster is, or how the user wants MPI programs started.
_OF_THE_SITE = (
    "SLURM_(?:CONF|CONF_SERVER|CLUSTERS|JWT)|PBS_(?:CONF_FILE|DEFAULT|SERVER|EXEC|HOME)|"
    "LSB_(?:DEFAULT.*|SHAREDIR|CONFDIR)|_CONDOR_(?:SCHEDD_(?:HOST|NAME)|CONDOR_HOST|COLLECTOR_HOST|CREDD_HOST)|"
    "SLURM_(?:MPI_TYPE|HINT)|PMIX_MCA_.*"
)
# Names that anyone might use, and that are a scheduler's only inside one of its jobs.
_IN_A_JOB = (
    "TMPDIR|TMP|TEMP|ENVIRONMENT|BATCH_SYSTEM|JOB_(?:ID|NAME|SCRIPT)|N(?:SLOTS|HOSTS|QUEUES|CPUS)|PE|"
    "PE_HOSTFILE|QUEUE|REQUEST|REQNAME|RESTARTED|ARC|(?:OMP|MKL|OPENBLAS|NUMEXPR|JULIA|TF)_NUM_THREADS|"
    "OMP_THREAD_LIMIT|GOMAXPROCS|CUBACORES|ROOT_MAX_THREADS|TF_LOOP_PARALLEL_ITERATIONS|PYTHON_CPU_COUNT"
)
_OVERRIDING = "(?:SBATCH|SQUEUE|SACCT|SCANCEL|SINFO|SCONTROL)_.*|SLURM_CLUSTERS|PBS_DPREFIX"
_CHOICES = {
    **{f"SBATCH_{name.upper()}": f"--{name}" for name in ("account", "partition", "qos", "reservation")},
    **dict.fromkeys(("SBATCH_CLUSTERS", "SLURM_CLUSTERS"), "--clusters"),
    "SBATCH_CONSTRAINT": "--constraint",
}
_SET_BY_BASH = "BASH(?:OPTS|PID|_VERSINFO|_ARG.*|_LINENO|_SOURCE)?|SHELLOPTS|E?UID|PPID|GROUPS|IFS"


def local_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns those that are true only of the host, or the allocation, that `environment` comes from."""
    local = [_OF_A_HOST, *([_OF_AN_ALLOCATION, _IN_A_JOB] if job_marker(environment) else [])]
    pattern = re.compile(f"(?!(?:{_OF_THE_SITE})$)(?:{'|'.join(local)})")
    return {name: value for name, value in environment.items() if pattern.fullmatch(name)}


def portable(environment: Mapping[str, str]) -> dict[str, str]:
    local = local_variables(environment)
    return {name: value for name, value in environment.items() if name not in local}


def for_programs(settings: ClusterSettings, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables for a scheduler's programs, less any that change directives or replies."""
    kept = {
        name: value for name, value in portable(environment).items() if not re.fullmatch(_OVERRIDING, name)
    }
    credentials = {name: environment[name] for name in ("KRB5CCNAME",) if name in environment}
    # Without this, bsub waits out a full queue or a dead master by itself, for ever.
    return {**kept, **credentials, **({"LSB_NTRIES": "1"} if settings.scheduler == "lsf" else {})}


def for_submitting(
    settings: ClusterSettings, environment: Mapping[str, str], given: Collection[str]
) -> dict[str, str]:
    """Adds the submitter's choice of account and the like, but for the options that are `given`."""
    chosen = (name for name, option in _CHOICES.items() if name in environment and option not in given)
    return {**for_programs(settings, environment), **{name: environment[name] for name in chosen}}


def as_script(environment: Mapping[str, str]) -> str:
    """Returns bash that sets the portable variables, and the exported functions: `module` is one."""
    lines = []
    for name, value in portable(environment).items():
        if function := re.fullmatch(r"BASH_FUNC_([\w.:-]+)(?:%%|\(\))", name, re.ASCII):
            lines.append(f"eval {shlex.quote(f'{function[1]} {value}')} && export -f -- {function[1]}")
        elif re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not re.fullmatch(_SET_BY_BASH, name):
            # What the scheduler has set for this job is truer than the submitter's.
            is_the_jobs = re.fullmatch(f"(?!(?:{_OF_THE_SITE})$)(?:TMPDIR|{_OF_AN_ALLOCATION})", name)
            unless_set = f'[ -n "${name}" ] || ' if is_the_jobs else ""
            lines.append(f"{unless_set}export {name}={shlex.quote(value)}")
    return "".join(f"{line}\n" for line in (*lines, "true"))
