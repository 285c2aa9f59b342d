"""Forks keepers for a worker, which sends one end of a socket for each.

A fork takes a millisecond and shares most of its memory, where a new Python takes forty and shares little.
Each keeper has its own session and runs one attempt at a time. When its worker is gone it finishes the
attempt in hand, records the exit and leaves.
"""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import socket
import sys

from jobfit.keeper.attempt import Keeper
from jobfit.keeper.order import Order
from jobfit.keeper.wire import Wire


def main() -> None:
    with contextlib.suppress(ImportError):
        import ctypes  # noqa: F401  (loaded once here, and shared by every keeper)
    # What the worker's caller ignored or blocked must not reach the jobs.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # a collection in a keeper would copy every shared page
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        try:
            if os.fork() == 0:
                os.dup2(os.open(os.devnull, os.O_RDONLY), requests.detach())
                _live_as_keeper(descriptors[0])
        except BlockingIOError:
            Wire(descriptors[0]).send("out-of-processes")
        os.close(descriptors[0])


def _live_as_keeper(descriptor: int) -> None:
    try:
        os.setsid()
        os.set_inheritable(descriptor, False)
        _serve(Wire(descriptor))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _serve(wire: Wire) -> None:
    def report(*message: object) -> None:
        # A worker that has stopped reading must not keep a step from being watched.
        if writable.poll(0):
            wire.send(*message)

    keeper = Keeper(lambda use: report("use", *use))
    writable, readable = select.poll(), select.poll()
    writable.register(wire.descriptor, select.POLLOUT)
    readable.register(wire.descriptor, select.POLLIN)
    readable.register(keeper.signals.descriptor, select.POLLIN)
    environment: dict[str, str] = {}
    while not keeper.terminated:
        if any(descriptor != wire.descriptor for descriptor, _ in readable.poll()):
            keeper.wait(0)
            continue
        if (messages := wire.receive()) is None:
            return
        for fields in messages:
            order = Order(*fields)
            # An environment is sent only when it differs from the last.
            environment = environment if order.environment is None else dict(order.environment)
            try:
                record = keeper.run(order._replace(environment=environment))
            except OSError as error:
                wire.send("unrecordable", f"cannot write {order.record}: {error.strerror}")
                continue
            if record is None:
                wire.send("lost-race")
            elif record.start and record.exit:
                wire.send("ended", tuple(record.start), tuple(record.exit))
            else:
                wire.send("out-of-processes")
                return
