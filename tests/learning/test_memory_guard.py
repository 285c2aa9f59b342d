import shlex
import signal

import pytest

from support.cli import PYTHON, until
from support.memory import MIB, hold, memory_cgroup, watching


def reasons(attempts):
    return [attempt["reason"] for attempt in attempts]


def grants(attempts):
    return [attempt["grant"]["memory_bytes"] for attempt in attempts]


@pytest.mark.slow
def test_undeclared_jobs_overlap_without_ever_passing_the_pool(jobfit):
    jobfit.configure(slots=8, mem="1400M")
    with watching(jobfit) as samples:
        jobfit.run("run-local", "--sweep", "n=1..8", "--", *hold(jobfit, 400, 3), "{n}")
    assert max(map(sum, samples)) <= 1400 * MIB
    assert max(sum(size >= 400 * MIB for size in sample) for sample in samples) >= 2
    assert [reasons(job["steps"][0]["attempts"]) for job in jobfit.jobs()] == [[None]] * 8


@pytest.mark.slow
def test_jobs_that_declared_far_too_little_all_finish_near_the_pool(jobfit):
    jobfit.configure(cpus=1, mem="1400M")
    understated = ("--mem", "50M", "--cpus", "0.1", "--rerun", "--sweep", "n=1..8")
    with watching(jobfit) as samples:
        jobfit.run("run-local", *understated, "--", *hold(jobfit, 400, 1), "{n}")
    assert max(map(sum, samples)) < 2400 * MIB  # Unguarded, they would hold 3200M.
    for attempts in (job["steps"][0]["attempts"] for job in jobfit.jobs()):
        assert reasons(attempts) == ["out-of-memory"] * (len(attempts) - 1) + [None]
        assert grants(attempts)[0] == 50 * MIB and grants(attempts) == sorted(set(grants(attempts)))


@pytest.mark.slow
def test_real_use_counts_at_admission_and_is_no_reason_to_stop_while_there_is_room(jobfit):
    jobfit.configure(slots=4, mem="500M")
    hog = jobfit.submit_one("--mem", "40M", "--", *hold(jobfit, 320, "release"))
    until(lambda: jobfit.status("--summary")["pool"]["used"]["memory_bytes"] >= 320 * MIB)
    large = jobfit.submit_one("--mem", "300M", "--", "true")
    jobfit.wait_for(large, "waiting", "memory")
    jobfit.run("submit", "--wait", "--mem", "50M", "--", "true")
    assert jobfit.job(large)["state"] == "waiting"
    jobfit.write("release", "")
    jobfit.run("wait", hog, large)
    assert reasons(jobfit.attempts(hog)) == [None]


@pytest.mark.slow
def test_a_step_that_cannot_fit_even_alone_fails_with_the_numbers(jobfit):
    jobfit.configure(mem="200M")
    job_id = jobfit.submit_one("--rerun", "--", *hold(jobfit, 300, "never"))
    job = jobfit.wait_for(job_id, "failed", "out-of-memory")
    (attempt,) = job["steps"][0]["attempts"]
    assert attempt["used"]["memory_bytes"] > 200 * MIB
    assert "200M at most" in job["detail"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("exit 137", "exit"),
        ("kill -9 $$", "signal"),
        ("exit 12", "exit"),
        ("echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB' >&2; false", "exit"),
        ("echo 'XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while allocating' >&2; false", "exit"),
    ],
)
def test_an_ending_that_only_looks_like_memory_is_not_run_again(jobfit, line, reason):
    jobfit.run("run-local", "--rerun", "-c", line, code=None)
    assert reasons(jobfit.attempts(1)) == [reason]


@pytest.mark.slow
def test_a_kill_by_the_user_is_never_taken_for_memory(jobfit):
    line = f"echo MemoryError >&2; trap '' TERM; {shlex.join(hold(jobfit, 100, 'never'))}"
    job_id = jobfit.submit_one("--rerun", "--mem", "10M", "-c", line)
    until(lambda: jobfit.status("--summary")["pool"]["used"]["memory_bytes"] >= 100 * MIB)
    jobfit.run("kill", job_id)
    assert [(a["state"], a["reason"]) for a in jobfit.attempts(job_id)] == [("killed", None)]


def test_a_tool_that_reports_its_own_failure_to_allocate_gets_more(jobfit):
    jobfit.write(
        "heap.py",
        """
        import resource, sys
        limit = int(sys.argv[1]) << 20
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        block = b"x" * (150 << 20)
        """,
    )
    jobfit.run("submit", "--wait", "--rerun", "--mem", "60M", "--", PYTHON, "-S", "heap.py", "{MemoryMB}")
    attempts = jobfit.attempts(1)
    assert reasons(attempts) == ["out-of-memory", "out-of-memory", None]
    assert [attempt["exit_code"] for attempt in attempts] == [1, 1, 0]
    assert grants(attempts) == [60 * MIB, 120 * MIB, 240 * MIB]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "ending"),
    [("exec {}", (None, signal.SIGKILL)), ("{}; true", (137, None)), ("{} || exit 9", (9, None))],
    ids=["signal", "137", "own code"],
)
def test_a_step_that_the_kernel_kills_for_memory_runs_again_with_more(jobfit, wrapper, ending):
    # It holds too much only at its first grant. The default pool leaves a step that runs alone to the kernel.
    command = shlex.join(hold(jobfit, "SIZE")).replace("SIZE", "$size")
    line = "size=600; [ $JOBFIT_ATTEMPT = 1 ] || size=20; " + wrapper.format(command)
    jobfit.run("submit", "--no-worker", "--rerun", "--mem", "50M", "-c", line)
    with memory_cgroup(300 * MIB) as cgroup:
        enter = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', str(cgroup / "cgroup.procs"))
        jobfit.run("worker", "--exit-when-idle", prefix=enter)
    first, second = jobfit.attempts(1)
    assert (first["reason"], first["exit_code"], first["signal"]) == ("out-of-memory", *ending)
    assert "kernel" in first["detail"]
    assert second["state"] == "done"
    assert second["grant"]["memory_bytes"] > 200 * MIB
