"""Login nodes, played by values of JOBFIT_HOST that share one state directory and one working folder."""

import contextlib
import json
import os
import subprocess

import pytest

from support.cli import Jobfit, until
from support.tools import missing, require

CACHE_S = 2


class Host(Jobfit):
    def __init__(self, queue, name, state):
        vars(self).update(vars(queue))
        self.env = {**queue.env, "JOBFIT_HOST": name, "JOBFIT_STATE_DIR": str(state)}

    def jobs(self, *args):
        """With the logs' paths as they are outside this host's mount, so that hosts can be compared."""
        text = self.run("status", "--json", *args).stdout
        return json.loads(text.replace(self.env["JOBFIT_STATE_DIR"], str(self.state)))["jobs"]


@contextlib.contextmanager
def mounted(folder, mount_point):
    """A mount of its own has its own caches of names, absences and sizes, and its own locks."""
    require("bindfs", "fusermount3")
    mount_point.mkdir()
    caches = ",".join(f"{name}_timeout={CACHE_S}" for name in ("attr", "entry", "negative"))
    argv = ["bindfs", "-f", "--no-allow-other", "-o", caches, folder, mount_point]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as server:
        until(lambda: os.path.ismount(mount_point) or server.poll() is not None)
        if server.poll() is not None:
            missing(f"permission to mount with FUSE ({server.stderr.read().strip()})")
        try:
            yield mount_point
        finally:
            subprocess.run(["fusermount3", "-uz", mount_point], check=True)
            server.kill()


@pytest.fixture
def host(jobfit, request):
    """Makes a host by name. With the parameter "fuse", each sees the state through a mount of its own."""
    with contextlib.ExitStack() as mounts:

        def make(name):
            state = jobfit.state
            if getattr(request, "param", None) == "fuse":
                state.mkdir(exist_ok=True)
                state = mounts.enter_context(mounted(state, jobfit.base / f"mount-{name}"))
            return Host(jobfit, name, state)

        yield make
        jobfit.close()


@pytest.fixture
def a(host):
    return host("a")


@pytest.fixture
def b(host):
    return host("b")
