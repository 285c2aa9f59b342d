"""A submission whose tasks are steps: each task is a keeper, which finds its order in a file by its index."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable

from jobfit.cluster.submission import Size, Submission
from jobfit.keeper.files import replace_file
from jobfit.keeper.order import Order
from jobfit.settings.clusters import ClusterSettings

ORDERS_FILE = "orders.jsonl"


def submission_of(settings: ClusterSettings, token: str, folder: str, size: Size, tasks: int) -> Submission:
    command = (settings.python or sys.executable, "-m", "jobfit.keeper", f"{folder}/{ORDERS_FILE}")
    return Submission(token, folder, size, command, tasks)


def write_orders(submission: Submission, orders: Iterable[Order]) -> None:
    """Without the environment, which the submit script sets up once for the keeper and its step."""
    lines = (json.dumps(order._replace(environment={})._asdict(), default=dict) + "\n" for order in orders)
    replace_file(f"{submission.folder}/{ORDERS_FILE}", "".join(lines).encode())
