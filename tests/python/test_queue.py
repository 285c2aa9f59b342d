"""`jobfit.Queue`"""

import os
import subprocess
import sys

import pytest

from support.tools import ROOT, require_module


def test_commands_are_submitted_awaited_read_killed_and_resumed(script, jobfit):
    for name in ("a.txt", "b {c}.txt"):
        jobfit.write(name, "text")
    printed = script("""
        import pathlib, jobfit
        queue = jobfit.Queue()
        for job in queue.submit(["gzip", "{file}"], files="*.txt", mem="200M").wait():
            print(job.id, job.state, job.values)
        failing = queue.submit(shell="echo {n}; test -e mended", sweep={"n": [1, 2]})
        print([job.exit_code for job in failing.wait()], repr(queue.logs(failing)))
        pathlib.Path("mended").touch()
        print(queue.resume(failed=True, wait=True), len(queue.jobs(state="done")))
        sleeper = queue.submit(["sleep", 600])
        try:
            sleeper.wait(timeout=0.1)
        except TimeoutError:
            print(queue.kill([]), queue.kill(sleeper), sleeper.jobs()[0].state)
    """)
    assert printed.replace(f"{jobfit.dir}/", "").splitlines() == [
        "1 done {'file': 'a.txt'}",
        "2 done {'file': 'b {c}.txt'}",
        "[1, 1] '1\\n2\\n'",
        "[3, 4] 4",
        "0 1 killed",
    ]
    assert (jobfit.dir / "b {c}.txt.gz").exists()


def test_a_protocol_goes_to_the_queue_that_was_named(script, jobfit):
    jobfit.write("p.toml", '[[step]]\nrun = "echo {word} > made"')
    printed = script("""
        import jobfit
        batch = jobfit.Queue(state_dir="other").submit(protocol="p.toml", param={"word": "a,b"}, wait=True)
        print(open(batch.jobs()[0].workspace + "/made").read(), jobfit.Queue().jobs())
    """)
    assert printed == "a,b\n []\n"


@pytest.mark.slow
def test_a_type_checker_knows_the_values(jobfit):
    require_module("mypy")
    jobfit.write("typed.py", "import jobfit\nname: str = jobfit.Executor().submit(len, 'a').result()\n")
    argv = [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "--follow-imports=silent", "typed.py"]
    checked = subprocess.run(
        argv, cwd=jobfit.dir, env={"MYPYPATH": str(ROOT / "src")}, capture_output=True, text=True
    )
    assert 'expression has type "int", variable has type "str"' in checked.stdout
