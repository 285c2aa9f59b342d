"""Operations act for the caller that they are given, and look at files before they lock the queue."""

import fcntl
import os
import stat

import pytest

from jobfit.model.errors import InputError
from jobfit.model.plan import Need
from jobfit.operations.control import requeue as resumption
from jobfit.operations.control.resume import resume
from jobfit.operations.inspect.status import Status
from jobfit.operations.intake import submit_jobs
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.submit.checking import Submission, check
from jobfit.operations.targets import JobChoice
from jobfit.operations.wait.following import follow
from jobfit.protocol.request import Request
from jobfit.sources import values
from jobfit.system.caller import Caller

PROTOCOL = """
inputs = ["reads"]
[[step]]
name = "copy"
run = "cat {reads} > copy; echo $GREETING $(umask) > seen"
[[step]]
name = "check"
run = "test -e ../mended"
"""


@pytest.fixture
def queue(jobfit):
    (jobfit.dir / "p.toml").write_text(PROTOCOL)
    (jobfit.dir / "in.txt").write_text("data")
    (jobfit.dir / "sheet.csv").write_text("sample,reads\na,in.txt\nb,in.txt\n")
    environment = {**jobfit.env, "GREETING": "hello", "CUDA_VISIBLE_DEVICES": "4,5,6"}
    with OpenQueue(Caller(str(jobfit.dir), environment, 0o007), print) as opened:
        yield opened


def run_protocol(queue):
    request = Request(queue.caller.directory, protocol="p.toml", samples="sheet.csv", out="out/run")
    target = submit_jobs(queue, Submission(request)).target
    *_, counts = follow(queue, target, print, timeout_s=60)
    assert counts == {"failed": 2}
    return target


def note_locks(monkeypatch, queue, module, name):
    """Returns a list that gains an entry for each call of the function: whether the queue was locked."""
    locked, function = [], getattr(module, name)

    def noting(*args, **keywords):
        with open(queue.store.layout.own("write.lock")) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked.append(False)
            except BlockingIOError:
                locked.append(True)
        return function(*args, **keywords)

    monkeypatch.setattr(module, name, noting)
    return locked


def test_jobs_get_the_directory_environment_and_umask_of_the_caller(jobfit, queue):
    before = os.getcwd(), dict(os.environ)
    target = run_protocol(queue)
    assert [jobfit.read(f"out/run/a/{name}") for name in ("copy", "seen")] == ["data", "hello 0007\n"]
    assert {stat.S_IMODE((jobfit.dir / name).stat().st_mode) for name in ("out", "out/run")} == {0o770}
    assert Status(queue.store, queue.config).summary(target)["pool"]["gpus"] == 3
    assert (os.getcwd(), dict(os.environ)) == before


def test_the_pool_is_found_from_the_variables_of_the_caller(queue):
    with pytest.raises(InputError, match="the pool has 3"):
        check(
            queue.store,
            queue.config,
            Submission(Request(queue.caller.directory, ("true",), need=Need(gpus=4))),
        )


def test_submit_looks_at_inputs_before_it_locks_the_queue(jobfit, queue, monkeypatch):
    (jobfit.dir / "long.csv").write_text("sample,input\n" + "".join(f"s{n},in.txt\n" for n in range(2500)))
    locked = note_locks(monkeypatch, queue, values, "check_exists")
    request = Request(queue.caller.directory, ("cat", "{InputFile}"), samples="long.csv")
    target = submit_jobs(queue, Submission(request), start_worker=False).target
    assert len(locked) >= 2500 and not any(locked)
    assert [job["name"] for job in Status(queue.store, queue.config).jobs(target)] == [
        f"s{n}" for n in range(2500)
    ]


def test_resume_reads_a_workspace_under_the_lock_only_if_its_job_has_changed(jobfit, queue, monkeypatch):
    target = run_protocol(queue)
    jobfit.run("worker", "--stop")
    locked = note_locks(monkeypatch, queue, resumption, "check")
    transaction = queue.store.transaction

    def after_a_change():
        jobfit.run("priority", "2", "5")
        return transaction()

    monkeypatch.setattr(queue.store, "transaction", after_a_change)
    assert resume(queue, JobChoice(batch=target.batch), resumption.Changes(), None, False).ids == [1, 2]
    assert locked == [False, False, True]
