"""A pytest plug-in for joblib's own tests. Those that take loky as their `backend` get jobfit in its place."""

import pytest

import jobfit.joblib  # noqa: F401

DIFFERENT = {}


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if hasattr(item, "callspec") and _backends(item.callspec.params)]
    for item in items:
        item.callspec.params.update(dict.fromkeys(_backends(item.callspec.params), "jobfit"))
        if why := DIFFERENT.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=why))


def _backends(parameters):
    return [name for name, value in parameters.items() if name.endswith("backend") and value == "loky"]
