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


def main(orders_file: str, index: str) -> None:
    with open(orders_file, "rb") as file:
        order = Order(**json.loads(next(itertools.islice(file, int(index), None))))
    # The submit script has laid the submitter's variables over the node's, and has run the site's set-up.
    Keeper().run(order._replace(environment=dict(os.environ), host=os.uname().nodename))


if __name__ == "__main__":
    main(*sys.argv[1:])
