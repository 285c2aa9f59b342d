"""On a cluster's node: `python -m jobfit.keeper ORDERS_FILE INDEX` runs that line's order.

It exits with 0 whatever the step did, because schedulers give some exit codes a meaning of their own.
"""

from __future__ import annotations

import itertools
import json
import os
import sys

from jobfit.keeper.attempt import Keeper
from jobfit.keeper.order import Order
from jobfit.keeper.records import read_record

RAN_BEFORE = "jobfit: the scheduler started this task a second time"
"""Printed to the scheduler's log, where it may be the only sign that a node was lost."""


def main(orders_file: str, index: str) -> None:
    with open(orders_file, "rb") as file:
        order = Order(**json.loads(next(itertools.islice(file, int(index), None))))
    # The submit script has laid the submitter's variables over the node's, and has run the site's set-up.
    order = order._replace(environment=_inherited_environment(), host=os.uname().nodename)
    keeper = Keeper()
    if keeper.run(order) is None and (record := read_record(order.record)) and record.start:
        print(RAN_BEFORE)
    keeper.tidy()


def _inherited_environment() -> dict[str, str]:
    """Without the LC_CTYPE that Python sets for itself in the C locale."""
    try:
        with open("/proc/self/environ", "rb") as file:
            items = [os.fsdecode(item).partition("=") for item in file.read().split(b"\0")]
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in items if name}


if __name__ == "__main__":
    main(*sys.argv[1:])
