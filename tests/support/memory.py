"""Jobs that hold real memory, a witness that is not jobfit, and a cgroup in which the kernel kills."""

import contextlib
import os
import shlex
import signal
import threading
from pathlib import Path

import psutil
import pytest

from jobfit.system.cgroups import cgroup_folders
from support.cli import PYTHON, until

MIB = 1 << 20

_HOLD = """
import os, sys, time
size, until = sys.argv[1:3]
block = b"x" * (int(size) << 20)
if until.replace(".", "").isdigit():
    time.sleep(float(until))
else:
    while not os.path.exists(until):
        time.sleep(0.05)
"""

_GROW = """
import os, sys, time
open(f"pid{os.environ['JOBFIT_JOB_ID']}", "w").write(str(os.getpid()))
blocks = []
for _ in range(int(sys.argv[1]) // 10):
    blocks.append(b"x" * (10 << 20))
    time.sleep(0.05)
"""


def grow(jobfit, mib):
    """A shell line that takes memory 10M at a time, and ends. It writes its pid to `pidID`."""
    script = jobfit.dir / "grow.py"
    if not script.exists():
        script.write_text(_GROW)
    return shlex.join([PYTHON, "-S", str(script), str(mib)])


def hold(jobfit, mib, until=0.2):
    """The arguments of a command that holds memory for some seconds, or until a file exists."""
    script = jobfit.dir / "hold.py"
    if not script.exists():
        script.write_text(_HOLD)
    return [PYTHON, "-S", str(script), str(mib), str(until)]


@contextlib.contextmanager
def watching(jobfit):
    """Yields a growing list of samples, each the resident bytes of every process that `hold` made."""
    samples, stop, script = [], threading.Event(), str(jobfit.dir / "hold.py")
    holders = {}

    def sample():
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if holders.get(process) or process.cmdline()[2:3] == [script]:
                    holders[process] = True
                    yield process.memory_info().rss

    def watch():
        while not stop.wait(0.05):
            samples.append(list(sample()))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def memory_cgroup(limit_bytes):
    """Yields the folder of a new cgroup below this process's own, which is left as it is."""

    def read(path):
        return Path(path).read_text() if os.path.exists(path) else ""

    folders = cgroup_folders("memory", read)
    try:
        folder = Path(folders[0]) / f"jobfit-test-{os.getpid()}-oom"
        folder.mkdir()
    except (IndexError, OSError):
        pytest.skip("needs the right to create a memory cgroup")
    try:
        limits = {"memory.max": limit_bytes, "memory.limit_in_bytes": limit_bytes}
        if not any((folder / name).exists() for name in limits):
            pytest.skip("needs a cgroup to which the memory controller is delegated")
        for name, value in {**limits, "memory.swap.max": 0, "memory.swappiness": 0}.items():
            if (folder / name).exists():
                (folder / name).write_text(str(value))
        yield folder
    finally:
        until(lambda: _removed(folder), what="the cgroup to empty")


def _removed(folder):
    """Only what the test put there is in it."""
    for pid in (folder / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    with contextlib.suppress(OSError):
        folder.rmdir()
    return not folder.exists()
