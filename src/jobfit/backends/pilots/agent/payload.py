"""A pilot that runs another engine's worker. A keeper holds that to its lifetime, and ends what it leaves."""

import os

from jobfit.formats.fleets import PilotSpec, PilotStatus
from jobfit.formats.orders import Order
from jobfit.formats.records import STDERR
from jobfit.keeper.attempt import Keeper
from jobfit.model.units import MIB
from jobfit.schedulers.runner import one_line
from jobfit.system.tails import read_tail

_LONGEST_GRACE_S = 120.0
_LOG_BYTES = 400


def run_payload(folder: str, position: int, spec: PilotSpec) -> PilotStatus:
    shape, scratch = spec.shape, f"{folder}/work-{position}"
    os.makedirs(scratch, exist_ok=True)
    told = {
        "ID": f"{os.path.basename(folder)}-{position}",
        "PARTITION": spec.partition,
        "DIR": scratch,
        "CPUS": shape.millicpus // 1000,
        "GPUS": shape.gpus,
        "MEMORY_MB": shape.memory_bytes // MIB,
        "DISK_MB": shape.disk_bytes // MIB,
        "SECONDS": int(spec.lifetime_s),
        "RETIRE_SECONDS": int(spec.lifetime_s - spec.retire_s),
        "IDLE_SECONDS": int(spec.idle_exit_s),
    }
    order = Order(
        record=f"{folder}/payload-{position}",
        host=os.uname().nodename,
        step_index=0,
        grant=shape,
        argv=("bash", "-e", "-o", "pipefail", "-c", spec.payload or ""),
        cwd=spec.payload_folder,
        environment=dict(os.environ),
        variables={f"JOBFIT_PILOT_{name}": str(value) for name, value in told.items()},
        time_limit_s=spec.lifetime_s,
        grace_s=min(_LONGEST_GRACE_S, spec.lifetime_s / 20),
    )
    record = Keeper().run(order)
    assert record and record.exit, "the status file has one winner, so the record has too"
    ending = record.exit
    if ending.stop:
        return PilotStatus(ending="its time was up" if ending.stop == "timeout" else "the scheduler ended it")
    if ending.succeeded:
        return PilotStatus(ending="its payload finished")
    how = f"was ended by signal {ending.signal}" if ending.signal else f"exited with {ending.exit_code}"
    said = one_line(read_tail(order.record + STDERR, _LOG_BYTES).decode(errors="replace"))
    return PilotStatus(ending=ending.error or f"its payload {how}{said and f': {said}'}", failed=True)
