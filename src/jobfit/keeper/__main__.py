"""On a cluster's node: `python -m jobfit.keeper ORDERS_FILE INDEX` runs that line's order.

It exits with 0 whatever the step did, because schedulers give some exit codes a meaning of their own.
"""

import itertools
import os
import sys

from jobfit.formats.orders import ORDER, RAN_BEFORE
from jobfit.formats.records import read_record
from jobfit.keeper.attempt import Keeper
from jobfit.system.processes import starting_environment


def main(orders_file: str, index: str) -> None:
    with open(orders_file, "rb") as file:
        order = ORDER.loads(next(itertools.islice(file, int(index), None)), orders_file)
    # The submit script has laid the submitter's variables over the node's, and has run the site's set-up.
    order = order._replace(environment=starting_environment(), host=os.uname().nodename)
    keeper = Keeper()
    if keeper.run(order) is None and (record := read_record(order.record)) and record.start:
        print(RAN_BEFORE)
    keeper.tidy()


if __name__ == "__main__":
    main(*sys.argv[1:])
