"""A pytest plug-in for joblib's own tests. Those whose `backend` is loky get jobfit in its place."""

import re

import pytest
from joblib.test import test_parallel

import jobfit.joblib  # noqa: F401

DIFFERENT = {
    r"test_nested_parallel_warnings.*True": "jobs can be nested anywhere, so there is nothing to warn of",
    r"test_error_capture": "it looks at loky's pool of workers",
    r"test_backend_batch_statistics_reset": "it looks at loky's figures for batches",
    r"test_auto_memmap|test_memmapping_leaks": "large arrays arrive as arrays, not as memory maps",
    r"test_multiple_generator_call_separated_gc.*True": "it expects that ending one loop breaks another",
    r"test_initializer": "it expects a task in the very process of the initializer, and not in a fork of it",
    r"test_nested_loop\[back_compat_backend-": "loky's workers have not imported jobfit.joblib",
}


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if hasattr(item, "callspec") and _backends(item.callspec.params)]
    for name, text in list(vars(test_parallel).items()):
        if "SCRIPT" in name:
            setattr(test_parallel, name, f"import jobfit.joblib\n{text}")
    for item in items:
        item.callspec.params.update(dict.fromkeys(_backends(item.callspec.params), "jobfit"))
        for why in (why for name, why in DIFFERENT.items() if re.match(name, item.name)):
            item.add_marker(pytest.mark.xfail(reason=why))


def _backends(parameters):
    return [name for name, value in parameters.items() if name.endswith("backend") and value == "loky"]
