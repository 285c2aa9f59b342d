"""Rules of the source that no linter holds."""

import importlib
import pkgutil
import re

import jobfit
from support.tools import ROOT

SOURCE = ROOT / "src" / "jobfit"


def files_with(pattern):
    return {
        str(path.relative_to(SOURCE)) for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text())
    }


def test_every_module_loads_on_this_python():
    old_names = {
        path.relative_to(ROOT / "compat").with_suffix("") for path in (ROOT / "compat").rglob("*.py")
    }
    skipped = {".".join(("jobfit", *path.parts)) for path in old_names}
    names = {module.name for module in pkgutil.walk_packages(jobfit.__path__, "jobfit.")} - skipped
    assert len([importlib.import_module(name) for name in names]) > 200


def test_only_the_lifecycle_changes_a_jobs_state():
    assert files_with(r"(UPDATE jobs SET|INTO jobs)[^\n]*\bstate\b(?<!AND state)") == {"queue/lifecycle.py"}


def test_only_back_ends_ask_whether_a_step_is_local():
    asking = files_with(r"""(cluster|backend)\)? [!=]= (LOCAL\b|"local")""")
    # The others read a setting, and a stored format.
    assert {name for name in asking if not name.startswith("backends/")} == {
        "settings/config.py",
        "queue/opening/migrations.py",
    }
