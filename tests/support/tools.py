"""Real tools and public data that a test needs, and that a machine may lack."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(what):
    """Skip, naming what is missing. CI installs everything, so there it is a failure."""
    if os.environ.get("JOBFIT_TEST_REQUIRE_TOOLS") == "1":
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def require(*programs):
    if absent := [program for program in programs if not shutil.which(program)]:
        missing(", ".join(absent))


def require_module(name):
    """The programs that use jobfit from Python come with the extra `clients`."""
    if not importlib.util.find_spec(name):
        missing(f"the Python package {name} (pip install '.[clients]')")


def public_data(name):
    """A folder of third-party data. It states no licence, so it is not in the repository."""
    folder = Path(os.environ.get("JOBFIT_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not folder.exists():
        pytest.skip("needs public data that is not in the repository (set JOBFIT_TEST_DATA)")
    return folder
