"""The adapter for each name that a configuration may give."""

from collections.abc import Mapping

from jobfit.schedulers.adapter import Adapter
from jobfit.schedulers.gridengine import GridEngine
from jobfit.schedulers.htcondor import HTCondor
from jobfit.schedulers.lsf import Lsf
from jobfit.schedulers.pbs import Pbs, Torque
from jobfit.schedulers.slurm import Slurm

ADAPTERS: Mapping[str, Adapter] = {
    "slurm": Slurm(),
    "htcondor": HTCondor(),
    "sge": GridEngine(),
    "uge": GridEngine(),
    "pbs": Pbs(),
    "torque": Torque(),
    "lsf": Lsf(),
}
