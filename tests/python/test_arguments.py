"""Needs are learned from what is inside a call's arguments."""

import dataclasses
import functools
import re

import pytest

from jobfit.api.arguments import describe
from jobfit.model.secrets import checksum
from support.tools import require_module


def values_of(argument):
    return describe(lambda x: None, [((argument,), {})])[1][0]


@dataclasses.dataclass
class Settings:
    layers: tuple
    solver: str
    pin: int = dataclasses.field(default=1234, repr=False)


def test_numbers_and_words_are_found_in_dictionaries_and_dataclasses():
    assert values_of({"mb": 5, "depth": None, "model": Settings((64, 8), "adam")}) == {
        "x.mb": "5",
        "x.depth": "None",
        "x.model": "Settings",
        "x.model.layers.length": "2",
        "x.model.layers.0": "64",
        "x.model.layers.1": "8",
        "x.model.solver": checksum("adam"),
    }


def test_a_partial_and_defaults_count():
    function = functools.partial(lambda a, b, c=3, d=None: None, 1)
    assert describe(function, [((2,), {})])[1] == [{"a": "1", "b": "2", "c": "3"}]


def test_a_lambda_in_a_generator_has_a_plain_name():
    assert re.fullmatch(r"[\w.]+:\w+\.lambda_\w{8}", describe(next((lambda: 0) for _ in "x"), [])[0])


def test_files_and_lists_have_sizes(tmp_path):
    files = [tmp_path / f"{n}.csv" for n in range(10)]
    for file in files:
        file.write_text("x" * 300)
    assert values_of(files) == {"x.length": "10", "x.bytes": "3000"}
    assert values_of(files[0]) == {"x": str(files[0]), "x.bytes": "300"}
    assert values_of("x" * 5000) == {"x.length": "5000"}


def test_nothing_of_a_secret_is_kept():
    given = {"db": {"password": 987654, "max_tokens": 5}, "auth": ("me", "hunter2"), "a1B2c3D4e5F6": 1}
    assert values_of(given) == {"x.db.max_tokens": "5", "x.auth.length": "2"}


def test_an_argument_that_resists_or_never_ends_does_no_harm():
    class Hostile:
        nbytes = property(lambda self: 1 / 0)

    circle = {"n": 1}
    circle["again"] = circle
    assert values_of(Hostile()) == {} and len(values_of(circle)) == 32


@pytest.mark.slow
def test_estimators_arrays_and_tables():
    require_module("sklearn")
    import numpy
    import pandas
    import scipy.sparse
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    assert values_of(numpy.zeros((100, 10))) == {"x.bytes": "8000"}
    assert values_of(pandas.DataFrame({"a": range(50), "b": 0})) == {"x.cells": "100"}
    assert values_of(scipy.sparse.eye(700).tocsr()) == {"x": "csr_matrix", "x.cells": "700"}
    assert {"x.steps.0.1": "SVC", "x.steps.0.1.C": "7"}.items() <= values_of(make_pipeline(SVC(C=7))).items()


@pytest.mark.slow
def test_a_dask_task_is_of_the_kind_of_its_own_function(script, jobfit):
    require_module("dask")
    printed = script("""
        import dask, jobfit
        def make(n): return [0] * n
        def count(items): return len(items)
        with jobfit.Executor() as pool:
            print(dask.compute(dask.delayed(count)(dask.delayed(make)(7)), scheduler=pool))
    """)
    assert printed == "(7,)\n"
    assert [jobfit.job(job)["values"] for job in (1, 2)] == [{"n": "7"}, {"items.length": "7"}]
    kinds = jobfit.run("usage").stdout
    assert "script:make" in kinds and "script:count" in kinds
