"""Installations of jobfit that a test may upgrade or remove: the checkout, or an earlier release from git."""

import atexit
import functools
import importlib.util
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support.tools import ROOT, missing

FIRST_RELEASE, SECOND_RELEASE = "6c073f6", "73ce0dd"
_DEPENDENCIES = (
    *("charset_normalizer", "click", "cloudpickle", "jinja2", "markdown_it", "markupsafe", "mdurl"),
    *("psutil", "pygments", "rich", "tomli"),
)
_wheels = tempfile.TemporaryDirectory(prefix="jobfit-wheels-")


class Installation:
    """A virtual environment. With a `user`, it is that user's, and has the system's Python."""

    def __init__(self, release=None, user=None):
        self.folder, self._user = Path(tempfile.mkdtemp(prefix="jobfit-venv-")), user
        # Not before the end, since its workers outlive the body of a test.
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        _run("/usr/bin/python3" if user else sys.executable, "-m", "venv", "--without-pip", self.folder)
        (packages,) = self.folder.glob("lib/python*/site-packages")
        for name in _DEPENDENCIES:
            source = Path(importlib.util.find_spec(name).origin).parent
            # Compiled parts are optional, but for psutil's, which suits any Python.
            shutil.copytree(source, packages / name, ignore=shutil.ignore_patterns("*.cpython-*"))
        self.python, self.program = str(self.folder / "bin/python"), str(self.folder / "bin/jobfit")
        self.install(release)

    def install(self, release=None):
        """Replaces jobfit in place, as `pipx upgrade` does. With no release, it installs the checkout."""
        options = ("--quiet", "--no-deps", "--no-index", "--force-reinstall", "--no-compile")
        _run(sys.executable, "-m", "pip", "--python", self.python, "install", *options, _wheel(release))
        if self._user:
            _run("chown", "-hR", f"{self._user}:", self.folder)


@functools.cache
def _wheel(release):
    folder = Path(_wheels.name, release or "checkout")
    folder.mkdir(exist_ok=True)
    if release:
        archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
        if archive.returncode:
            missing(f"the git history, back to {release}")
        _run("tar", "-x", "-C", folder, input=archive.stdout)
    build = ("-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    _run(sys.executable, *build, cwd=folder if release else ROOT)
    return next(folder.glob("*.whl"))


def _run(*argv, **options):
    subprocess.run(list(map(str, argv)), check=True, **options)
