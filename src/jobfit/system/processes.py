"""Tells one process from every other. A bare pid never does: pids are reused, and start again at boot."""

import contextlib
import functools
import os
from typing import NamedTuple

HAS_PROC = os.path.exists("/proc/self/stat")

_HALF_A_PAGE = 2048


class Identity(NamedTuple):
    boot: str
    pid: int
    started: int
    """In the system's own units, which the wall clock does not move."""

    def is_alive(self) -> bool:
        """Tells whether this very process still runs. Ask only on the host where it ran."""
        return self.boot == boot_id() and _start_time(self.pid) == self.started

    def send(self, signal_number: int) -> None:
        if self.is_alive():
            send_signal(self.pid, signal_number)


def identify(pid: int) -> Identity:
    return Identity(boot_id(), pid, _start_time(pid) or 0)


def send_signal(pid: int, signal_number: int) -> None:
    try:
        os.kill(pid, signal_number)
    except (ProcessLookupError, PermissionError):
        return


@functools.cache
def boot_id() -> str:
    if HAS_PROC:
        return read_small("/proc/sys/kernel/random/boot_id").decode().strip()
    import subprocess

    reply = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], capture_output=True, text=True)
    return reply.stdout.strip()


def read_small(path: str) -> bytes:
    """Reads a file of /proc or /sys, or nothing if it is gone. It is several times cheaper than `open`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
    try:
        text = piece = os.read(descriptor, 65536)
        while len(piece) > _HALF_A_PAGE:  # The kernel gives a long list a page at a time.
            text += (piece := os.read(descriptor, 65536))
        return text
    except (ProcessLookupError, PermissionError):
        return b""
    finally:
        os.close(descriptor)


def stat_fields(pid: int) -> list[bytes]:
    """Returns the fields of /proc/PID/stat after the process's name, which may hold anything."""
    return read_small(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def _start_time(pid: int) -> int | None:
    if HAS_PROC:
        fields = stat_fields(pid)
        return int(fields[19]) if fields and fields[0] not in b"ZX" else None
    import psutil

    try:
        process = psutil.Process(pid)
        # psutil moves `create_time()` when the clock is set. It knows a process by the time that stays.
        started = process._ident[1]  # type: ignore[attr-defined]
        return None if process.status() == psutil.STATUS_ZOMBIE or not started else int(started * 100)
    except psutil.Error:
        return None


def starting_environment() -> dict[str, str]:
    """Returns the variables that this process was given, without the LC_CTYPE that Python adds."""
    try:
        with open("/proc/self/environ", "rb") as file:
            items = [os.fsdecode(item).partition("=") for item in file.read().split(b"\0")]
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in items if name}


def open_files(pid: int) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    return found
