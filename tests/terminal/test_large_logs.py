"""A job that prints a great deal costs jobfit no memory, and the end of its log comes at once."""

import os
import subprocess

import psutil
import pytest

from support.cli import PROGRAM, PYTHON

MIB = 1 << 20
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def peak_bytes(jobfit, *args):
    return int(
        subprocess.check_output([PYTHON, "-c", _MEASURE, PROGRAM, *args], env=jobfit.env, cwd=jobfit.dir)
    )


@pytest.mark.slow
def test_memory_stays_flat_while_a_job_prints_and_while_it_is_read(jobfit):
    gate = jobfit.gate()
    jobfit.submit("-c", f"head -c {400 * MIB} /dev/zero; {gate.line}")
    gate.wait()
    assert os.path.getsize(f"{jobfit.record(1)}.out") == 400 * MIB
    for pid in (jobfit.worker_pid(), jobfit.start_of(1)["pid"]):
        assert psutil.Process(pid).memory_info().rss < 100 * MIB
    gate.open()
    for args in (("logs", "1"), ("logs", "1", "--follow"), ("logs", "1", "--tail", "1"), ("status", "1")):
        assert peak_bytes(jobfit, *args) < 100 * MIB
    os.truncate(f"{jobfit.record(1)}.out", 0)


@pytest.mark.slow
def test_the_end_of_a_log_is_found_without_reading_it(jobfit):
    """The log is a terabyte, nearly all of it a hole. Reading that would pass the test's time limit."""
    jobfit.run("submit", "--wait", "-c", "echo first; exit 1", code=1)
    log = f"{jobfit.record(1)}.out"
    os.truncate(log, 1 << 40)
    with open(log, "a") as file:
        file.write("\nlast\nwords\n")
    assert os.path.getsize(log) > 1 << 40
    assert jobfit.run("logs", 1, "--tail", 2).stdout == "last\nwords\n"
    for args in (("status",), ("status", 1), ("report", "-o", "-")):
        assert "words\n" in jobfit.run(*args).stdout
    os.truncate(log, 0)
