"""On a cluster's node: `python -m jobfit.keeper ORDERS_FILE INDEX` runs that line's order.

It exits with 0 whatever the step did, because schedulers give some exit codes a meaning of their own.
"""

from __future__ import annotations

import itertools
import json
import sys

from jobfit.keeper.attempt import Keeper
from jobfit.keeper.order import Order


def main(orders_file: str, index: str) -> None:
    with open(orders_file, "rb") as file:
        order = Order(**json.loads(next(itertools.islice(file, int(index), None))))
    Keeper().run(order)


if __name__ == "__main__":
    main(*sys.argv[1:])
