import subprocess

from support.cli import PYTHON, until

CAP = '[worker]\nlog_cap = "64K"'


def test_a_capped_log_keeps_its_last_lines_whole_and_in_order(jobfit):
    jobfit.configure(CAP)
    jobfit.run("submit", "--wait", "-c", "seq 500000; seq 500000 >&2; echo why >&2; exit 5", code=5)
    notice, *numbers = jobfit.run("logs", 1).stdout.splitlines()
    assert "earlier output was dropped" in notice
    assert numbers == [str(n) for n in range(500001 - len(numbers), 500001)]
    assert 16 << 10 <= jobfit.record(1).with_suffix(".1.out").stat().st_size <= 64 << 10
    assert jobfit.run("logs", "--stderr", "--tail", 2, 1).stdout == "500000\nwhy\n"


def test_the_cap_holds_at_every_moment(jobfit):
    jobfit.configure(CAP)
    job = jobfit.submit_one("--", "yes")
    log = jobfit.record(job).with_suffix(".1.out")
    until(lambda: log.exists() and log.read_bytes().startswith(b"[jobfit"))
    assert max(log.stat().st_size for _ in range(20000)) <= 64 << 10
    jobfit.run("kill", job)


def test_output_under_the_cap_and_the_users_own_files_are_whole(jobfit):
    jobfit.configure(CAP)
    jobfit.submit("--wait", "--stdout", "all.txt", "-c", "seq 100000; echo a >&2; echo b > /dev/stderr")
    assert len(jobfit.read("all.txt").splitlines()) == 100000
    assert jobfit.run("logs", "--stderr", 1).stdout == "a\nb\n"


def test_a_quiet_job_leaves_no_log(jobfit):
    jobfit.configure(CAP)
    jobfit.submit("--wait", "--", "true")
    assert [path.name for path in jobfit.record(1).parent.iterdir()] == ["1.1"]


def test_running_out_of_memory_is_still_read_from_a_capped_log(jobfit):
    jobfit.configure(CAP)
    jobfit.run("submit", "--wait", "-c", "seq 100000 >&2; echo MemoryError {MemoryMB} >&2; exit 1", code=1)
    assert jobfit.job(1)["reason"] == "out-of-memory"


def test_the_workers_log_rotates_and_takes_standard_error_along(jobfit):
    jobfit.run("worker", "--once")
    log = jobfit.state / "hosts/local/worker.log"
    script = """if True:
        import logging, sys
        from jobfit.formats.layout import find_layout
        from jobfit.system.caller import this_process
        from jobfit.worker.logfile import start_logging

        start_logging(find_layout(this_process()), to_terminal=False)
        for _ in range(5000):
            logging.warning("x" * 1000)
        logging.warning("%s", "\\x1b[2J\\udcff")
        print("last words", file=sys.stderr)
    """
    with log.open("a") as stream:
        subprocess.run([PYTHON, "-c", script], env=jobfit.env, stderr=stream, check=True)
    sizes = {path.name: path.stat().st_size for path in log.parent.glob("worker.log*")}
    assert sizes.keys() == {"worker.log", "worker.log.1", "worker.log.2"}
    assert max(sizes.values()) <= 1 << 20
    assert log.read_text().endswith(" \\x1b[2J\\xff\nlast words\n")
