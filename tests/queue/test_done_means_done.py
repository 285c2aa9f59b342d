"""Success that nobody saw, work that was cut off, and waits that could never end."""

import os
import shutil

import pytest

from support.cli import SMALL, is_alive, until


@pytest.mark.slow
def test_a_record_of_a_removed_queue_is_not_taken_for_the_new_jobs(jobfit):
    jobfit.run("run-local", "--", "true")
    jobfit.run("worker", "--stop")
    old_record = jobfit.record(1).read_bytes()
    shutil.rmtree(jobfit.state)

    jobfit.submit("--no-worker", "--", "touch", "ran")
    jobfit.record(1).parent.mkdir(exist_ok=True)
    jobfit.record(1).write_bytes(old_record)
    jobfit.run("wait", 1)
    assert (jobfit.dir / "ran").exists()
    assert len(jobfit.attempts(1)) == 1


@pytest.mark.slow
def test_the_worker_and_a_wait_leave_when_their_queue_is_replaced(jobfit):
    gate = jobfit.gate()
    waiting = jobfit.start("submit", "--wait", "-j", 1, "--sweep", "n=1..3", "-c", f": {{n}}; {gate.line}")
    gate.wait()
    old_worker = jobfit.worker_pid()
    jobfit.state.rename(jobfit.base / "old")
    jobfit.run("submit", "--wait", "--sweep", "n=1..3", "-c", "echo {n} >> new")

    assert waiting.wait(60) == 3
    assert "removed or moved" in waiting.stderr.read()
    until(lambda: not is_alive(old_worker))
    assert sorted(jobfit.read("new").split()) == ["1", "2", "3"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["renamed", "copied"])
def test_kill_works_after_the_state_directory_has_moved(jobfit, how):
    gate = jobfit.gate()
    jobfit.submit("-c", gate.line)
    (pid,) = gate.wait()
    until(lambda: jobfit.attempts(1)[0]["live"])
    jobfit.run("worker", "--stop")
    moved = jobfit.base / "moved"
    if how == "renamed":
        jobfit.state.rename(moved)
    else:
        shutil.copytree(jobfit.state, moved, ignore=shutil.ignore_patterns("wake"))
        shutil.rmtree(jobfit.state)
    jobfit.env["JOBFIT_STATE_DIR"] = str(moved)

    jobfit.run("kill", 1)
    assert not is_alive(pid)
    assert jobfit.job(1)["state"] == "killed"


@pytest.mark.slow
def test_a_failure_that_was_cleaned_away_is_no_success(jobfit):
    gate = jobfit.gate()
    jobfit.submit(*SMALL, "--sweep", "n=1,2", "-c", f"test {{n}} = 2; {gate.line}")
    jobfit.wait_for(1, "failed")
    everything = jobfit.start("wait", "--all")
    until(
        lambda: any(
            f.path.endswith("queue.db")
            for p in jobfit.processes()
            if p.pid == everything.pid
            for f in p.open_files()
        )
    )
    jobfit.run("clean", 1)
    gate.open()

    assert everything.wait(60) == 1
    for target in (["1-2"], ["--batch", 1]):
        assert "job 1 did not succeed, and has been cleaned" in jobfit.run("wait", *target, code=1).stderr
    assert "cleaned away" in jobfit.run("submit", "--after", "1-2", "--", "true", code=2).stderr
    jobfit.run("wait", 2)
    jobfit.run("wait", "--all")
    jobfit.run("run-local", "--after-any", "1-2", "--", "true")


@pytest.mark.parametrize("held_at", ["first", "second"])
def test_a_job_whose_workspace_was_removed_fails_and_is_rebuilt(jobfit, held_at):
    gate = jobfit.gate()
    jobfit.write(
        "p.toml",
        f"""
        [[step]]
        run = "(echo one; {gate.line}) > a"
        [[step]]
        run = "touch b"
        """,
    )
    jobfit.submit("--protocol", "p.toml", "--out", "out")
    gate.wait()
    if held_at == "second":
        jobfit.run("hold", 1)
        gate.open()
        jobfit.wait_for(1, "held")
    shutil.rmtree(jobfit.dir / "out/p")
    gate.open()
    jobfit.run("release", 1)

    assert "out/p" in jobfit.run("wait", 1, code=1).stderr
    jobfit.run("resume", "--wait", 1)
    assert jobfit.read("out/p/a") == "one\n"
    assert (jobfit.dir / "out/p/b").exists()


def test_an_output_file_that_was_removed_meanwhile_is_mentioned(jobfit):
    done = jobfit.run("submit", "--wait", "--stdout", "out.txt", "-c", "rm out.txt; echo lost")
    assert "out.txt was removed or replaced" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("code", "second"), [(0, "skipped"), (1, "done")])
def test_a_job_waits_for_the_writer_of_its_result_before_it_is_skipped(jobfit, code, second):
    gate, options = jobfit.gate(), (*SMALL, "--stdout", "r", "--skip-if-exists", "r")
    jobfit.submit(*options, "-c", f"echo half; {gate.line}; echo rest; exit {code}")
    gate.wait()
    jobfit.submit(*options, "-c", "echo half; echo rest")
    assert jobfit.wait_for(2, "waiting", "dependency")["detail"].startswith("job 1 is writing")
    jobfit.run("run-local", *SMALL, "-c", "echo others; echo pass")

    gate.open()
    jobfit.run("wait", 2)
    assert (jobfit.job(2)["state"], jobfit.read("r")) == (second, "half\nrest\n")


@pytest.mark.slow
def test_a_result_that_a_redirection_is_writing_is_never_a_reason_to_skip(jobfit):
    gate = jobfit.gate()
    jobfit.submit(*SMALL, "-c", f"(echo half; {gate.line}; exit 1) > r")
    gate.wait()
    jobfit.submit(*SMALL, "--skip-if-exists", "r", "-c", "echo whole > r")
    jobfit.wait_for(2, "waiting", "dependency")
    gate.open()
    jobfit.run("wait", 2)
    assert jobfit.read("r") == "whole\n"

    with open(jobfit.dir / "other", "w"):
        failed = jobfit.run("run-local", "--skip-if-exists", "other", "--", "true", code=1)
    assert "another program is writing" in failed.stderr


def test_a_child_cannot_come_after_what_waits_for_its_parent(jobfit):
    jobfit.submit("--hold", "-c", "jobfit submit --child --after 3 -- true")
    jobfit.submit("--after", 1, "--", "true")
    jobfit.submit("--after-any", 2, "--hold", "--", "true")
    jobfit.run("release", 1)
    assert "a child cannot come after" in jobfit.run("wait", 1, code=2).stderr


@pytest.mark.parametrize("line", ["jobfit wait --all", "jobfit submit --wait --after $JOBFIT_JOB_ID -- true"])
def test_a_job_cannot_wait_for_itself(jobfit, line):
    assert "cannot wait for itself" in jobfit.run("submit", "--wait", "-c", line, code=2).stderr


@pytest.mark.slow
def test_a_wait_for_what_cannot_fit_beside_the_waiting_job_fails_with_the_cause(jobfit):
    jobfit.configure(mem="1G")
    failed = jobfit.run("run-local", "--mem", "600M", "-c", "jobfit run-local --mem 600M -- true", code=3)
    assert "would wait for ever" in failed.stderr
    assert "600M of memory" in failed.stderr


@pytest.mark.slow
def test_of_two_jobs_that_wait_for_each_other_the_younger_gives_up(jobfit):
    jobfit.submit(*SMALL, "--sweep", "other=2,1", "-c", "jobfit wait {other} || test $JOBFIT_JOB_ID = 1")
    jobfit.run("wait", 1)
    assert "is waiting too" in jobfit.run("wait", 2, code=1).stderr


def test_a_parent_waits_for_a_child_that_unique_found(jobfit):
    gate = jobfit.gate()
    jobfit.submit(*SMALL, "--unique", "part", "-c", gate.line)
    jobfit.submit(*SMALL, "-c", "jobfit submit --child --unique part -- true")
    assert jobfit.wait_for(2, "waiting", "dependency")["detail"] == "it waits for job 1"
    gate.open()
    jobfit.run("wait", 2)


@pytest.mark.slow
def test_a_very_deep_folder_is_made_read_and_moved_aside(jobfit):
    deep = "python -c \"import os; [(os.mkdir('dd'), os.chdir('dd')) for _ in range(1500)]; open('f', 'w')\""
    os.system(f"cd {jobfit.dir} && PATH={jobfit.env['PATH']} {deep}")
    jobfit.write(
        "p.toml", f"[[step]]\nrun = '''ls {{InputFile}}; {deep}; test $JOBFIT_ATTEMPT = 2'''\nretries = 1"
    )
    try:
        jobfit.run("run-local", "--protocol", "p.toml", "--input", "dd", "--out", "out")
        assert [attempt["state"] for attempt in jobfit.attempts(1)] == ["failed", "done"]
        jobfit.run("run-local", "--protocol", "p.toml", "--input", "dd", "--out", "out")
        assert jobfit.job(2)["state"] == "skipped"
    finally:
        os.system(f"rm -rf {jobfit.dir}/dd {jobfit.dir}/out")  # Python's own removal recurses.
