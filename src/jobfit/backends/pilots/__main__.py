"""On a cluster's node: `python -m jobfit.backends.pilots FOLDER INDEX` is that pilot of the array.

It exits with 0 even if it fails, because schedulers give some exit codes a meaning of their own.
"""

import contextlib
import sys
import traceback

from jobfit.backends.pilots.agent.payload import run_payload
from jobfit.backends.pilots.agent.pilot import OwnPilot
from jobfit.formats.fleets import PilotStatus, read_spec, win_status, write_status
from jobfit.model.pilots import room_of


def main(folder: str, index: str) -> None:
    spec, position = read_spec(folder), int(index)
    # It loses if it was dismissed, or if the scheduler has started it a second time.
    if not win_status(folder, position, PilotStatus(room_of(spec.shape))):
        return
    try:
        status = (
            run_payload(folder, position, spec) if spec.payload else OwnPilot(folder, position, spec).run()
        )
    except Exception as error:
        traceback.print_exc()
        status = PilotStatus(ending=f"it stopped with {error!r}", failed=True)
    print(f"jobfit: this pilot leaves: {status.ending}", file=sys.stderr)
    with contextlib.suppress(OSError):
        write_status(folder, position, status)


if __name__ == "__main__":
    main(*sys.argv[1:])
