import sys

import pytest


@pytest.fixture
def script(jobfit):
    """Runs Python as a user's script, in a process of its own, and returns what it printed."""

    def run(text, name="script.py", **options):
        return jobfit.run(jobfit.write(name, text), program=sys.executable, **options).stdout

    return run
