"""On a cluster's node: `python -m jobfit.keeper ORDERS_FILE INDEX` runs that line's order.

It exits with 1 if the step failed, and never with the step's own code, which a scheduler may act on.
"""

import itertools
import os
import sys
import time

from jobfit.formats.orders import ORDER, RAN_BEFORE, Order
from jobfit.formats.records import read_record
from jobfit.keeper.attempt import Keeper
from jobfit.system.nfs import fresh_name
from jobfit.system.processes import starting_environment, stat_fields


def main(orders_file: str, index: str) -> int:
    with open(fresh_name(orders_file), "rb") as file:
        order = ORDER.loads(next(itertools.islice(file, int(index), None)), orders_file)
    # The submit script has laid the submitter's variables over the node's, and has run the site's set-up.
    order = _less_setting_up(order)._replace(environment=starting_environment(), host=os.uname().nodename)
    record = Keeper().run(order)
    if record is None and (earlier := read_record(order.record)) and earlier.start:
        print(RAN_BEFORE)
    if not (ending := record and record.exit):
        return 0
    return 0 if ending.succeeded or ending.skipped or (order.checkpoint and ending.signalled) else 1


def _less_setting_up(order: Order) -> Order:
    """Shortens the time limit by what the submit script took, since the allocation began with that."""
    if not (order.checkpoint and order.time_limit_s and (fields := stat_fields(os.getpid()))):
        return order
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    # However long that took, the step keeps half of its time to work, or it would never get further.
    spare_s = (order.time_limit_s - order.checkpoint.lead_s) / 2
    return order._replace(time_limit_s=order.time_limit_s - min(max(age_s, 0), spare_s))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
