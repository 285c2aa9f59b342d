"""Finds out whether steps can be observed on this machine, by observing a small one."""

import os

from jobfit.formats.orders import Order
from jobfit.keeper.launch import Launcher
from jobfit.keeper.tracing.kernel import is_supported
from jobfit.keeper.tracing.tracer import Tracer
from jobfit.model.resources import Resources


def why_not_observable() -> str | None:
    """Has a shell read this file under a tracer. Returns what went wrong, or None if the read was seen."""
    if not is_supported():
        return "that takes Linux on x86-64 or ARM64"
    path, (reader, writer) = os.path.realpath(__file__), os.pipe()
    order = Order("", "", 0, Resources(), ["/bin/sh", "-c", ': < "$0"', path], "/", {})
    with open(reader, "rb") as notes:
        with open(writer, "wb"):
            tracer = Tracer(lambda _: writer)
            pid = Launcher(order, lambda: tracer).spawn(order.argv, {})
        tracer.write(notes.read())
    for each in (pid, tracer.pid):
        os.waitpid(each, 0)
    seen = tracer.observation()
    return seen.gap or (None if path in seen.files else "a trial step's reading was not seen")
