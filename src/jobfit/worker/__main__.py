"""A worker that a command started: `python -m jobfit.worker LOCK WAKE`, with the post's descriptors."""

from __future__ import annotations

import gc
import logging
import os
import sys

from jobfit.hosts.opening import open_store
from jobfit.model.errors import JobfitError
from jobfit.queue.worker_lock import Instructions, WorkerLock
from jobfit.system.caller import this_process
from jobfit.worker.logfile import start_logging
from jobfit.worker.loop import Worker


def main(lock: str, wake: str) -> None:
    gc.set_threshold(50_000)
    post = WorkerLock(int(lock), int(wake))
    for descriptor in post:
        os.set_inheritable(descriptor, False)
    try:
        with open_store(this_process()) as store:
            start_logging(store.layout, to_terminal=False)
            Worker(store, post, "a-while", Instructions()).run()
    except JobfitError as error:
        logging.error("%s", error)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main(*sys.argv[1:])
