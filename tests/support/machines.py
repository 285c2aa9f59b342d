"""Small file systems and cgroups of a test's own. They need root."""

import contextlib
import os
import subprocess
from pathlib import Path

from jobfit.system.cgroups import cgroup_folders
from jobfit.system.hardware import read_text
from support.cli import until
from support.tools import missing


@contextlib.contextmanager
def mounted(folder, *arguments):
    folder.mkdir(exist_ok=True)
    if subprocess.run(["mount", *arguments, folder], capture_output=True).returncode:
        missing("the right to mount a file system")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def own_cgroup(controller, limits):
    """`limits` has the file for cgroup v1 and the one for v2. Yields a prefix that runs a command inside."""
    parents = cgroup_folders(controller, read_text)
    folder = Path(parents[0] if parents else "/proc", f"jobfit-test-{os.getpid()}-{controller}")
    try:
        folder.mkdir()
    except OSError:
        missing("the right to create a cgroup")
    try:
        name = next((name for name in limits if (folder / name).exists()), None) or missing(
            f"the {controller} controller"
        )
        (folder / name).write_text(str(limits[name]))
        yield ["sh", "-ec", f'echo $$ > {folder}/cgroup.procs; exec "$@"', "sh"]
    finally:
        until(lambda: _removed(folder), what=f"{folder} to be empty")


def _removed(folder):
    with contextlib.suppress(OSError):
        folder.rmdir()
    return not folder.exists()
