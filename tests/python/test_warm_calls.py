"""Calls are forked from a process that has done the imports, and each is still a job of its own."""

import os
import signal
import sys

import psutil
import pytest

from support.cli import is_alive, until
from support.clusters import open_site
from support.pilots import SMALL, configure_pilots, until_no_pilot_is_left
from support.tools import require_module

_COUNTED = 'open("imports", "a").write(__name__ + " ")\ndef same(x): return x'


def test_modules_are_imported_once_for_many_calls_also_inside_a_function(script, jobfit):
    jobfit.write("heavy.py", _COUNTED)
    jobfit.write("inner.py", _COUNTED)
    printed = script("""
        import os, heavy, jobfit
        def fit(seed):
            import inner
            return heavy.same(os.getpid()), os.environ["JOBFIT_JOB_ID"]
        with jobfit.Executor(max_workers=1, cpus=1) as pool:
            values = [*pool.map(fit, range(8)), pool.submit(fit, 0).result()]
            values.append(pool.submit(lambda: fit(0)).result())
        print(len({pid for pid, _ in values}), *(job for _, job in values), open("imports").read())
    """)
    assert printed == "10 1 2 3 4 5 6 7 8 9 10 heavy heavy inner inner \n"


def test_a_module_is_not_imported_ahead_of_what_the_call_sets_for_it(script, jobfit):
    jobfit.write("device.py", "import os\nCARD = os.environ.get('CARD')")
    printed = script("""
        import os, jobfit
        def fit(card):
            os.environ["CARD"] = card
            import device
            return device.CARD
        print(*jobfit.Executor(max_workers=1).map(fit, "abc"))
    """)
    assert printed == "a b c\n"


@pytest.mark.slow
def test_each_call_has_its_own_log_measurement_and_limit(script, jobfit):
    printed = script("""
        import time, jobfit
        def fit(megabytes, busy_s, idle_s):
            print("call", megabytes)
            held, began = b"x" * (megabytes << 20), time.process_time()
            while time.process_time() < began + busy_s:
                pass
            time.sleep(idle_s)
        with jobfit.Executor(max_workers=1, cpus=1, time="3s") as pool:
            futures = pool.submit_all(fit, [150, 1, 2, 3], [0.2, 0, 0, 0], [0, 0.3, 600, 0])
        print([getattr(future.exception(), "reason", None) for future in futures])
    """)
    assert printed == "call 150\ncall 1\ncall 2\ncall 3\n[None, None, 'timeout', None]\n"
    assert jobfit.run("logs", "2").stdout == "call 1\n"
    large, small = jobfit.attempts(1)[0]["used"], jobfit.attempts(2)[0]["used"]
    assert large["memory_bytes"] > 150 << 20 and small["memory_bytes"] < 60 << 20
    assert 0 < small["cpus"] < 0.3


@pytest.mark.slow
def test_a_warm_process_leaves_when_it_is_idle_though_the_worker_stays(script, jobfit):
    gate = jobfit.gate()
    jobfit.run("submit", "--cpus", "0.1", "--mem", "20M", "-c", gate.line)
    pid = int(script("import os, jobfit\nprint(jobfit.Executor().submit(os.getppid).result())"))
    until(lambda: not is_alive(pid))
    assert jobfit.job(1)["state"] == "running"


def test_an_idle_warm_process_makes_way_for_a_step_that_needs_its_memory(script, jobfit):
    jobfit.configure(mem="300M")
    printed = script("""
        import os, jobfit
        def load():
            global HELD
            HELD = b"x" * (100 << 20)
        pid = jobfit.Executor(initializer=load).submit(os.getppid).result()
        line = f"for _ in 1 2 3 4 5 6 7 8 9 10; do test -e /proc/{pid} || exit 0; sleep 0.1; done; exit 1"
        print(jobfit.Queue().submit(shell=line, mem="280M").wait()[0].state)
    """)
    assert printed == "done\n"


@pytest.mark.slow
@pytest.mark.parametrize("victims", [["warm"], ["worker", "keeper"]])
def test_no_call_is_left_when_what_looks_after_it_is_killed(script, jobfit, victims):
    script("""
        import os, time, jobfit
        def stay():
            open("pid.new", "w").write(str(os.getpid()))
            os.rename("pid.new", "pid")
            time.sleep(600)
        pool = jobfit.Executor(max_workers=1)
        pool.submit(int).result()
        pool.submit(stay)
    """)
    until((jobfit.dir / "pid").exists)
    call = psutil.Process(int(jobfit.read("pid")))
    assert call.environ()["JOBFIT_RECORD"].endswith("/2.1")
    pids = {"warm": call.ppid(), "keeper": jobfit.start_of(2)["pid"], "worker": jobfit.worker_pid()}
    assert psutil.Process(pids["warm"]).ppid() == pids["keeper"]
    for name in victims:
        os.kill(pids[name], signal.SIGKILL)
    jobfit.run("wait", "2", code=None)
    assert jobfit.job(2)["state"] in ("failed", "lost") and not is_alive(call.pid)
    until(lambda: not is_alive(pids["warm"]))


@pytest.mark.slow
def test_calls_run_the_submitted_code_and_resumed_ones_the_mended(script, jobfit):
    jobfit.write("model.py", "def score(): return 'old model'")
    jobfit.write("lazy.py", "WORD = 'old lazy'")
    text = """
        import functools, jobfit, model
        WORD = "old constant"
        def fit(_):
            import lazy
            return ", ".join([model.score(), lazy.WORD, WORD, "old script"])
        if __name__ == "__main__":
            jobfit.Executor(hold=True).submit_all(functools.partial(fit), range(2))
    """
    script(text)
    for name in ("model.py", "lazy.py", "script.py"):
        path = jobfit.dir / name
        path.write_text(path.read_text().replace("old ", "mended "))
    jobfit.run("kill", "2")
    jobfit.run("resume", "2")
    jobfit.run("release", "1-2")
    assert script("import jobfit\nfor job in 1, 2: print(jobfit.Queue().result(job))", "later.py") == (
        "old model, old lazy, old constant, old script\n"
        "mended model, mended lazy, mended constant, mended script\n"
    )


def test_without_a_main_guard_random_numbers_differ_and_the_script_runs_once(script, jobfit):
    require_module("numpy")
    printed = script("""
        from random import random
        import jobfit, numpy
        from numpy.random import rand
        open("runs", "a").write("x")
        own = numpy.random.default_rng(0)
        def draw(_):
            return random(), rand(), numpy.random.normal(), own.random()
        with jobfit.Executor() as pool:
            print(len({*sum(pool.map(draw, range(6)), ())}), open("runs").read())
    """)
    assert printed == "24 x\n"


def test_a_large_argument_is_stored_once_and_goes_when_its_calls_are_done(script, jobfit):
    require_module("numpy")
    printed = script("""
        import glob, os, jobfit, numpy
        def stored():
            files = map(os.stat, glob.glob(os.environ["JOBFIT_STATE_DIR"] + "/calls/*"))
            return sum({each.st_ino: each.st_size for each in files}.values()) >> 20
        def fit(raw, job):
            job["table"][0] += 1
            return len(raw) + job["table"][0]
        raw, table = os.urandom(2 << 20), numpy.zeros(1 << 17)
        with jobfit.Executor(hold=True) as pool:
            futures = pool.submit_all(fit, [raw] * 4, ({"table": table} for _ in range(4)))
            futures += [pool.submit(fit, raw, {"table": table}) for _ in range(3)]
            print(stored(), flush=True)
            os.system(f"{os.path.dirname(os.sys.executable)}/jobfit release 1-7 > /dev/null 2>&1")
        print({int(future.result()) - len(raw) for future in futures}, stored())
    """)
    assert printed == "3\n{1} 0\n"


def test_a_script_hears_when_fetched_values_pile_up(jobfit):
    text = "import jobfit\nfor _ in jobfit.Executor().map(bytes, [40 << 20] * 4): pass"
    said = jobfit.run(jobfit.write("script.py", text), program=sys.executable).stderr
    assert said.count("until `jobfit clean`") == 1


def test_what_a_call_prints_shows_while_it_runs_and_its_warnings_can_be_caught(jobfit):
    gate = jobfit.gate()
    text = f"""
        import os, warnings, jobfit
        def fit():
            print("epoch 1")
            os.system({gate.line!r})
            warnings.warn("it failed to converge")
        with warnings.catch_warnings(record=True) as caught:
            jobfit.Executor().submit(fit).result()
        print(*(each.message for each in caught))
    """
    process = jobfit.start(jobfit.write("script.py", text), program=sys.executable)
    assert process.stdout.readline() == "epoch 1\n"
    gate.open()
    assert process.communicate() == ("it failed to converge\n", "")
    assert "it failed to converge" in jobfit.run("logs", "1", "--stderr").stdout


def test_a_failing_initializer_fails_each_call_with_its_exception(script):
    printed = script("""
        import jobfit
        pool = jobfit.Executor(initializer=open, initargs=("absent",))
        print(*(type(future.exception()).__name__ for future in pool.submit_all(abs, [1, 2])))
    """)
    assert printed == "FileNotFoundError FileNotFoundError\n"


def test_buffersize_queues_only_so_many_ahead(script, jobfit):
    printed = script("""
        import itertools, jobfit
        with jobfit.Executor() as pool:
            print(*itertools.islice(pool.map(abs, itertools.count(), buffersize=2), 3))
    """)
    assert printed == "0 1 2\n" and len(jobfit.jobs("--all")) == 5


@pytest.mark.slow
def test_a_second_call_starts_beside_a_small_trial_that_still_grows(script, jobfit):
    jobfit.configure(slots=2, mem="4G")
    printed = script("""
        import os, time, jobfit
        def grow(number):
            held = []
            open(f"began.{number}", "w").close()
            while not os.path.exists(f"began.{1 - number}") and len(held) < 12:
                held.append(b"x" * (4 << 20))
                time.sleep(0.5)
            return os.path.exists(f"began.{1 - number}")
        print(*jobfit.Executor().map(grow, range(2)))
    """)
    assert printed == "True True\n"


@pytest.mark.slow
def test_convoys_keep_to_max_workers(script, jobfit):
    jobfit.configure(slots=4)
    printed = script("""
        import time, jobfit
        def span(_):
            return time.monotonic(), time.sleep(0.001) or time.monotonic()
        spans = list(jobfit.Executor(max_workers=2, cpus=1).map(span, [None] * 150))
        print(max(sum(start <= at < end for start, end in spans) for at, _ in spans) <= 2)
    """)
    assert printed == "True\n"


@pytest.mark.slow
def test_calls_in_a_pilot_share_a_warm_process():
    with open_site("pbs") as site:
        configure_pilots(site, {**SMALL, "cpus": 1, "max_total": 1, "idle_exit": "3s"})
        line = """if True:
            import os, jobfit
            pool = jobfit.Executor(cluster="pbs", cpus=1, mem="100M", time="1m")
            pids = list(pool.map(lambda n: print(n) or (os.getpid(), os.getppid()), range(4)))
            print(*(len(set(column)) for column in zip(*pids)))
        """
        assert sorted(site.run(site.python, "-c", line).stdout.splitlines()) == ["0", "1", "2", "3", "4 1"]
        until_no_pilot_is_left(site)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy since Python 3.14")
@pytest.mark.parametrize("cache", [False, True])
def test_lazy_annotations_may_name_what_is_not_imported(script, cache):
    printed = script(f"""
        import dataclasses, jobfit
        @dataclasses.dataclass
        class Fit:
            table: Frame
        def fit(table: Frame) -> Frame:
            return Fit(table)
        with jobfit.Executor(cache={cache}) as pool:
            print(pool.submit(fit, 1).result())
    """)
    assert printed == "Fit(table=1)\n"
