"""The adapter for each name that a configuration may give."""

from __future__ import annotations

from collections.abc import Mapping

from jobfit.cluster.adapter import Adapter
from jobfit.cluster.gridengine import GridEngine
from jobfit.cluster.htcondor import HTCondor
from jobfit.cluster.lsf import Lsf
from jobfit.cluster.pbs import Pbs, Torque
from jobfit.cluster.slurm import Slurm

ADAPTERS: Mapping[str, Adapter] = {
    "slurm": Slurm(),
    "htcondor": HTCondor(),
    "sge": GridEngine(),
    "uge": GridEngine(),
    "pbs": Pbs(),
    "torque": Torque(),
    "lsf": Lsf(),
}
