"""`jobfit.Executor`, used by scripts and by libraries that know only `concurrent.futures`."""

import json
import signal
import sys

import pytest

from support.clusters import open_site
from support.tools import require_module


@pytest.mark.slow
def test_functions_closures_and_values_travel(script, jobfit):
    jobfit.write("helper.py", "class Point:\n    def __init__(self, x): self.x = x")
    printed = script("""
        import functools, jobfit, helper
        def scale(by):
            return lambda x: helper.Point(x * by)
        async def later(x, window=1):
            return {"x": x, "window": window}
        with jobfit.Executor() as pool:
            print([point.x for point in pool.map(scale(3), range(4))])
            future = pool.submit(later, "s01", window=0.5)
            print(future.result(), future.job_id, end=" ")
            print(list(pool.map(functools.partial(pow, 2), range(5), chunksize=2)))
    """)
    assert printed == "[0, 3, 6, 9]\n{'x': 's01', 'window': 0.5} 5 [1, 2, 4, 8, 16]\n"
    assert [job["batch"] for job in jobfit.jobs("--all")] == [1, 1, 1, 1, 2, 3, 3, 3]
    assert jobfit.job(5)["values"] == {"x": "s01", "window": "0.5"}


def test_an_exception_comes_back_as_itself_with_its_traceback(script):
    printed = script("""
        import jobfit, traceback
        class Odd(Exception):
            def __init__(self, a, b):
                super().__init__(f"{a} and {b}")
                self.b = b
        def deep_inside():
            raise Odd(1, 2)
        try:
            jobfit.Executor().submit(deep_inside).result()
        except Odd as error:
            print(error.b, "in deep_inside\\n    raise Odd(1, 2)" in traceback.format_exc())
    """)
    assert printed == "2 True\n"


@pytest.mark.slow
def test_a_job_that_gives_no_value_says_why(script, jobfit):
    jobfit.configure(mem="200M")
    printed = script("""
        import os, time, jobfit
        def hog():
            held = b"x" * (400 << 20)
            time.sleep(600)
        def sleep():
            open("began", "w").close()
            time.sleep(600)
        pool = jobfit.Executor()
        def outcome(future):
            error = future.exception()
            print(type(error).__name__, error.state, error.reason)
        outcome(pool.submit(hog))
        outcome(pool.submit(os._exit, 0))
        outcome(pool.submit(os.abort))
        future = pool.submit(sleep)
        while not os.path.exists("began"):
            time.sleep(0.05)
        jobfit.Queue().kill(future)
        outcome(future)
    """)
    endings = ["failed out-of-memory", "done None", "failed signal", "killed None"]
    assert printed.splitlines() == [f"JobError {ending}" for ending in endings]


@pytest.mark.slow
def test_the_standard_librarys_waits_timeouts_and_cancelling(script, jobfit):
    jobfit.configure(slots=4)
    printed = script("""
        import asyncio, concurrent.futures as cf, time, jobfit
        with jobfit.Executor(cpus=1, mem="50M") as pool:
            slow, quick = pool.submit(time.sleep, 600), [pool.submit(abs, -n) for n in (1, 2)]
            print(sorted(future.result() for future in cf.as_completed(quick)))
            print(cf.wait([slow, *quick], timeout=0.1).not_done == {slow})
            for wait in (lambda: slow.result(0.1), lambda: list(cf.as_completed([slow], 0.1))):
                try:
                    wait()
                except cf.TimeoutError:
                    print("timed out")
            print(slow.cancel(), cf.wait([slow]).done == {slow}, quick[0].cancel())
            async def main():
                loop = asyncio.get_running_loop()
                return await asyncio.gather(*(loop.run_in_executor(pool, pow, 2, n) for n in (3, 4)))
            print(asyncio.run(main()))
    """)
    assert printed == "[1, 2]\nTrue\ntimed out\ntimed out\nTrue True False\n[8, 16]\n"
    assert jobfit.job(1)["state"] == "killed"


@pytest.mark.slow
def test_dask_computes_with_it(script, jobfit):
    require_module("dask")
    printed = script("""
        import dask, jobfit
        squares = [dask.delayed(lambda n: n * n)(n) for n in range(4)]
        with jobfit.Executor() as pool:
            print(dask.compute(dask.delayed(sum)(squares), scheduler=pool))
    """)
    assert printed == "(14,)\n" and set(jobfit.counts()) == {"done"}


@pytest.mark.slow
def test_a_function_from_an_ipython_session(jobfit):
    require_module("IPython")
    cells = "import jobfit\nfactor = 6\ndef times(n):\n    return n * factor\n\n"
    cells += "print('answer', jobfit.Executor().submit(times, 7).result())\n"
    session = jobfit.run(
        "-m", "IPython", "--simple-prompt", "--no-banner", program=sys.executable, input=cells
    )
    assert "answer 42" in session.stdout


@pytest.mark.slow
def test_jobs_outlive_the_script_and_a_later_one_fetches_their_values(script, jobfit):
    gate = jobfit.gate()
    job = script(f"""
        import os, jobfit
        def work():
            os.system({gate.line!r})
            return {{1, 2}}
        print(jobfit.Executor().submit(work).job_id)
    """)
    gate.wait()
    gate.open()
    assert script(f"import jobfit; print(jobfit.Queue().result({job.strip()}))", "later.py") == "{1, 2}\n"
    jobfit.run("clean", "--all")
    assert [
        path for path in jobfit.state.glob("*/**/*") if path.suffix == ".pickle" or "calls" in path.parts
    ] == []


def test_threads_share_it_and_one_thread_waits(script):
    printed = script("""
        import threading, jobfit
        from concurrent.futures import ThreadPoolExecutor
        with jobfit.Executor(hold=True) as pool:
            with ThreadPoolExecutor(4) as threads:
                futures = list(threads.map(lambda n: pool.submit(abs, -n), range(12)))
            print(threading.active_count(), len({future.job_id for future in futures}))
            pool.shutdown(cancel_futures=True)
        print(all(future.cancelled() for future in futures))
    """)
    assert printed == "2 12\nTrue\n"


@pytest.mark.slow
def test_a_function_is_a_kind_that_learns_from_its_scalar_arguments(script, jobfit):
    script("""
        import time, jobfit
        def fit(megabytes):
            held = b"x" * (megabytes << 20)
            time.sleep(0.3)
        with jobfit.Executor() as pool:
            list(pool.map(fit, [40, 80, 120, 160, 200, 240]))
    """)
    (kind,) = json.loads(jobfit.run("usage", "--json").stdout)["kinds"]
    assert "script:fit" in kind["kind"] and "megabytes" in kind["follows"]["memory"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("jobfit.Executor(memm='1G')", "Did you mean 'mem'"),
        ("jobfit.Executor(mem='lots')", "lots"),
        ("jobfit.Executor(shell='true')", "jobfit.Queue"),
        ("jobfit.Executor().submit(print, __import__('threading').Lock())", "cannot be sent"),
        ("jobfit.Queue().submit('echo hello')", "shell="),
        ("jobfit.Queue().submit(['echo', '{a}'], sweep={'a': ['1..3']})", "would not keep"),
    ],
)
def test_a_mistake_is_an_input_error_and_queues_nothing(script, jobfit, line, words):
    printed = script(f"import jobfit\ntry:\n    {line}\nexcept jobfit.InputError as error:\n    print(error)")
    assert words in printed and jobfit.counts() == {} and not list(jobfit.state.glob("calls/*"))


def test_importing_jobfit_loads_nothing_else(script):
    printed = script("import sys; before = set(sys.modules); import jobfit; print(set(sys.modules) - before)")
    assert printed == "{'jobfit'}\n"


@pytest.mark.slow
@pytest.mark.parametrize(("scheduler", "worker"), [("slurm", "host"), ("pbs", "job")])
def test_it_runs_functions_on_a_cluster(scheduler, worker):
    with open_site(scheduler) as site:
        site.configure(worker=worker)
        line = f"import jobfit; print(list(jobfit.Executor(cluster={scheduler!r}).map(lambda n: -n, [1, 2])))"
        assert site.run(site.python, "-c", line).stdout == "[-1, -2]\n"


def test_ctrl_c_in_a_with_block_kills_the_jobs(jobfit):
    gate = jobfit.gate()
    text = f"""
        import os, jobfit
        with jobfit.Executor() as pool:
            pool.submit(os.system, {gate.line!r}).result()
    """
    process = jobfit.start(jobfit.write("script.py", text), program=sys.executable)
    gate.wait()
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1] and jobfit.counts() == {"killed": 1}
