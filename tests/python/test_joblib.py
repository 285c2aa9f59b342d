"""joblib and scikit-learn, with `backend="jobfit"`."""

import json
import re
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

from support.cli import is_alive
from support.clusters import open_site
from support.memory import MIB
from support.pilots import SMALL, configure_pilots
from support.tools import require_module

pytestmark = pytest.mark.slow

# Its first argument is the back end, and its second the keywords for it.
SCIKIT_LEARN = """
import json, sys, joblib, jobfit.joblib
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC

X, y = load_iris(return_X_y=True)
forest = RandomForestClassifier(5, random_state=0, n_jobs=2)
with joblib.parallel_config(backend=sys.argv[1], **json.loads(sys.argv[2])):
    search = GridSearchCV(SVC(), {"C": [0.01, 1], "kernel": ["linear", "rbf"]}, cv=2).fit(X, y)
    scores = cross_val_score(SVC(C=0.1), X, y, cv=3)
    nested = cross_val_score(GridSearchCV(forest, {"max_depth": [1, None]}, cv=2, n_jobs=-1), X, y, cv=2)
print(search.best_params_, search.cv_results_["mean_test_score"].tolist(), scores.tolist(), nested.tolist())
"""
FITS = 8 + 3 + 2


@pytest.fixture(autouse=True)
def _installed():
    require_module("sklearn")


def scores(jobfit, backend, **keywords):
    path = jobfit.write("search.py", SCIKIT_LEARN)
    return jobfit.run(path, backend, json.dumps(keywords), program=sys.executable).stdout


def test_scikit_learn_gives_lokys_results(jobfit):
    assert scores(jobfit, "jobfit") == scores(jobfit, "loky", n_jobs=2)
    assert jobfit.counts() == {"done": FITS}
    assert {"estimator": "SVC", "parameters.C": "0.01", "X.bytes": "4800"}.items() <= jobfit.job(1)[
        "values"
    ].items()
    assert "estimator.tol" in jobfit.job(1)["values"] and "split_progress.0" not in jobfit.job(1)["values"]
    (kind,) = json.loads(jobfit.run("usage", "--json").stdout)["kinds"]
    assert "_fit_and_score" in kind["kind"]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("scheduler", ["slurm", "pbs"])
def test_scikit_learn_gives_lokys_results_in_a_pilot(jobfit, scheduler):
    with open_site(scheduler) as site:
        configure_pilots(site, {**SMALL, "idle_exit": "20s", "max_total": 1})
        if site.user:  # The cluster's user may not be able to read this checkout, so the packages are copied.
            packages = Path(sysconfig.get_path("purelib"))
            for path in packages.iterdir():
                if re.match("sklearn|scikit_learn|scipy|numpy|joblib|threadpoolctl|narwhals", path.name):
                    copy = shutil.copytree if path.is_dir() else shutil.copy
                    (site.home / "packages").mkdir(exist_ok=True)
                    copy(path, site.home / "packages" / path.name)
            site.give(site.home)
        arguments = site.write("search.py", SCIKIT_LEARN), "jobfit", json.dumps({"cluster": scheduler})
        printed = site.run(site.python, *arguments, env={"PYTHONPATH": str(site.home / "packages")}).stdout
        assert printed == scores(jobfit, "loky", n_jobs=2)
        jobs = site.status()["jobs"]
        assert [(job["state"], job["cluster"]) for job in jobs] == [("done", scheduler)] * FITS
        assert len(site.submit_files()) < FITS


def test_tiny_tasks_share_jobs_and_each_function_is_a_kind(script, jobfit):
    printed = script("""
        import math, operator, jobfit.joblib
        from joblib import Parallel, delayed
        run = Parallel(backend="jobfit")
        print(run(delayed(operator.neg)(n) for n in range(5000)) == [-n for n in range(5000)])
        print(run([delayed(math.sqrt)(4), delayed(operator.neg)(1), delayed(math.sqrt)(9)]))
    """)
    assert printed == "True\n[2.0, -1, 3.0]\n" and jobfit.counts()["done"] < 500
    kinds = json.loads(jobfit.run("usage", "--json").stdout)["kinds"]
    assert sorted(kind["kind"].rpartition(":")[2] for kind in kinds) == ["neg", "sqrt"]


def test_what_a_task_writes_to_a_memmap_arrives(script):
    printed = script("""
        import numpy, jobfit.joblib
        from joblib import Parallel, delayed
        out = numpy.memmap("out", int, "w+", shape=4)
        def fill(where, n):
            where["part"][n] = n + 1
        Parallel(backend="jobfit")(delayed(fill)({"part": out[1:]}, n) for n in range(3))
        print(out.tolist())
    """)
    assert printed == "[0, 1, 2, 3]\n"


def test_an_initializer_and_a_managers_list(script):
    printed = script("""
        import multiprocessing, os, jobfit.joblib
        from joblib import Parallel, delayed
        seen = multiprocessing.Manager().list()
        run = Parallel(backend="jobfit", initializer=os.chdir, initargs=["/"])
        run([delayed(lambda: seen.append(os.getcwd()))()])
        print(seen)
    """)
    assert printed == "['/']\n"


def test_an_error_kills_the_tasks_of_its_own_loop_only(script, jobfit):
    jobfit.configure(slots=8)
    opened = jobfit.base / "opened"
    line = f"until [ -e {opened} ]; do sleep 0.05; done"
    printed = script(f"""
        import os, time, joblib, jobfit.joblib
        from joblib import Parallel, delayed
        with joblib.parallel_config(backend="jobfit", mem="50M"):
            other = Parallel(return_as="generator")([delayed(os.system)({line!r})])
            try:
                Parallel()([delayed(time.sleep)(600), delayed(int)("x")])
            except ValueError as error:
                print(error)
            open({str(opened)!r}, "w").close()
            print(list(other))
    """)
    assert printed == "invalid literal for int() with base 10: 'x'\n[0]\n"
    assert jobfit.counts() == {"done": 1, "failed": 1, "killed": 1}


def test_ctrl_c_kills_the_tasks(jobfit):
    gate = jobfit.gate()
    tasks = f"[joblib.delayed(os.system)({gate.line!r})]"
    line = f"import os, joblib, jobfit.joblib; joblib.Parallel(backend='jobfit')({tasks})"
    process = jobfit.start("-c", line, program=sys.executable)
    (pid,) = gate.wait()
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1]
    assert jobfit.counts() == {"killed": 1} and not is_alive(pid)


def test_memory_follows_a_number_in_a_dictionary(script, jobfit):
    script("""
        import time, jobfit.joblib
        from joblib import Parallel, delayed
        def fit(settings):
            block = b"x" * (settings["mb"] << 20)
            time.sleep(0.4)
        for sizes in ([5, 200] * 4, [5, 200]):
            Parallel(backend="jobfit")(delayed(fit)({"mb": mb}) for mb in sizes)
    """)
    small, large = (jobfit.attempts(job)[0]["grant"]["memory_bytes"] for job in (9, 10))
    assert small < 120 * MIB and large > 180 * MIB


@pytest.mark.timeout(900)
def test_joblibs_own_tests_of_a_back_end(jobfit):
    shutil.copy(Path(__file__).with_name("joblibs_own.py"), jobfit.dir)
    options = "-p", "joblibs_own", "-p", "no:cacheprovider", "-q", "--basetemp", jobfit.base / "theirs"
    process = jobfit.start(
        "-m", "pytest", *options, "--pyargs", "joblib.test.test_parallel", program=sys.executable
    )
    said = process.communicate()[0]
    assert process.returncode == 0 and int(re.search(r"(\d+) passed", said)[1]) > 20, said
