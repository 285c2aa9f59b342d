"""Opens the queue for a command, with this process as the caller."""

import os
from functools import cache

from jobfit.cli.output import say
from jobfit.formats.layout import find_layout
from jobfit.operations.open_queue import OpenQueue
from jobfit.system.caller import Caller, this_process

caller = cache(this_process)


def open_queue(create: bool = True, needs_config: bool = True, acting: Caller | None = None) -> OpenQueue:
    queue = OpenQueue(acting or caller(), say, create)
    if needs_config:
        _ = queue.config  # A mistake in it is reported before anything is created.
    return queue


def open_to_remove(needs_config: bool = True) -> OpenQueue:
    """Opens the queue for a command that only removes things, without making a state directory."""
    # In a state directory that other hosts have made, this host needs a database of its own.
    return open_queue(os.path.exists(f"{find_layout(caller()).root}/format"), needs_config)
