"""An array whose tasks are steps: each task is a keeper, which finds its order in a file by its index."""

import sys
from collections.abc import Iterable

from jobfit.formats.orders import ORDER, Order
from jobfit.schedulers.arrays import JobArray, Size
from jobfit.settings.clusters import ClusterSettings
from jobfit.system.files import replace_file

ORDERS_FILE = "orders.jsonl"


def array_of(
    settings: ClusterSettings, token: str, folder: str, size: Size, tasks: int, label: str = ""
) -> JobArray:
    command = (settings.python or sys.executable, "-m", "jobfit.keeper", f"{folder}/{ORDERS_FILE}")
    return JobArray(token, folder, size, command, tasks, label)


def write_orders(array: JobArray, orders: Iterable[Order]) -> None:
    """Writes an array's orders, without the environment, which the submit script sets up."""
    lines = (ORDER.dumps(order._replace(environment={})) + "\n" for order in orders)
    replace_file(f"{array.folder}/{ORDERS_FILE}", "".join(lines).encode())
