"""What a job's command gets: its arguments, environment, directory and streams."""

import json
import os
import stat
import subprocess

import pytest

from support.cli import PYTHON

AWKWARD = [
    b"two words",
    b"'single' \"double\"",
    b"$HOME `id` $(id) *",
    b"line\nbreak",
    b"\xff\xfe",
    b"",
    b"{unknown}",
    b"-x",
]


def test_arguments_arrive_unchanged_and_status_stays_valid(jobfit):
    dump = "import os, sys; open('got', 'wb').write(b'\\0'.join(map(os.fsencode, sys.argv[1:])))"
    jobfit.run("run-local", "--name", b"bad\xffname", "--", PYTHON, "-c", dump, *AWKWARD)
    assert (jobfit.dir / "got").read_bytes().split(b"\0") == AWKWARD
    text = jobfit.run("status", "--json").stdout
    json.dumps(json.loads(text), ensure_ascii=False).encode()  # fails on half a surrogate pair
    assert jobfit.job(1)["name"] == "bad\\xffname"
    assert "done" in jobfit.run("status", "1").stdout


@pytest.mark.parametrize(
    "argv", [("--norc", "-e", "-c", 'echo "$0 $# $BASH"; no-such-tool || :'), ("-e", "show.sh", "-c", "x")]
)
def test_bash_has_the_name_and_arguments_that_it_has_in_a_terminal(jobfit, argv):
    jobfit.write("show.sh", 'echo "$0 $# $*"')
    direct = subprocess.run(["bash", *argv], cwd=jobfit.dir, capture_output=True, text=True, check=True)
    jobfit.run("run", "--stdout", "out", "--stderr", "err", "--", "bash", *argv)
    assert (jobfit.read("out"), jobfit.read("err")) == (direct.stdout, direct.stderr)


def environment_of(jobfit, *options, **launch):
    job_id = jobfit.submit_one("--wait", *options, "--", "/usr/bin/env", "-0", **launch)
    return dict(item.split("=", 1) for item in jobfit.run("logs", job_id).stdout.split("\0") if item)


def test_a_job_has_its_submitters_environment_only(jobfit):
    jobfit.configure(slots=2)
    gate = jobfit.gate()
    jobfit.submit("--cpus", "1", "-c", gate.line, env={"FIRST_SHELL": "yes"})
    got = environment_of(
        jobfit, "--cpus", "1", "--mem", "30M", "--env", "B=given", env={"A": "a\nb", "B": "inherited"}
    )
    added = {
        "JOBFIT_JOB_ID": "2",
        "JOBFIT_ATTEMPT": "1",
        "JOBFIT_CPUS": "1",
        "JOBFIT_MEMORY_BYTES": str(30 << 20),
        "JOBFIT_RESULT": f"{jobfit.record(2)}.result",
        "VECLIB_MAXIMUM_THREADS": "1",
    }
    for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON"):
        added[f"{library}_NUM_THREADS"] = "1"
    assert got == {**jobfit.env, "A": "a\nb", "B": "given", **added, "JOBFIT_RECORD": str(jobfit.record(2))}


def test_a_job_has_its_submitters_umask_and_directory_and_default_signals(jobfit):
    (jobfit.dir / "sub").mkdir()
    ignoring = ["bash", "-c", 'trap "" INT HUP; umask 027; exec "$@"', "bash"]
    line = "umask; pwd; cat; trap -p; bash -c 'kill -INT $$; echo survived' || echo $?"
    assert (
        jobfit.run("run-local", "--cwd", "sub", "-c", line, prefix=ignoring).stdout
        == f"0027\n{jobfit.dir}/sub\n130\n"
    )


@pytest.mark.slow
def test_a_token_in_the_environment_is_shown_nowhere_and_can_be_excluded(jobfit):
    jobfit.configure('environment.exclude = ["AWS_*"]')
    secrets = {"API_TOKEN": "s3cr3t-kept", "AWS_KEY": "s3cr3t-excluded"}
    line = 'test -n "$API_TOKEN" && test -z "${AWS_KEY-}" && exit 3'
    shown = [jobfit.run("run-local", "-c", line, env=secrets, code=3)]
    for arguments in (
        ["status", "--json"],
        ["status", "1"],
        ["submit", "--dry-run", "--cluster", "slurm", "-c", "true"],
    ):
        shown.append(jobfit.run(*arguments, env=secrets))
    assert not any("s3cr3t" in result.stdout + result.stderr for result in shown)
    stored = {path: path.read_bytes() for path in jobfit.state.rglob("*") if path.is_file()}
    assert {path.name.split("-")[0] for path, data in stored.items() if b"s3cr3t-kept" in data} == {
        "queue.db"
    }
    assert not any(b"s3cr3t-excluded" in data for data in stored.values())
    for path in (jobfit.state, *jobfit.state.glob("hosts/*/queue.db*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize("gone", ["program", "folder", "input.txt"])
def test_what_is_gone_at_the_start_fails_that_job_by_name(jobfit, gone):
    program, given = jobfit.write("program", "#!/bin/sh\n", 0o755), jobfit.write("input.txt", "x")
    (jobfit.dir / "folder").mkdir()
    jobfit.submit("--no-worker", "--cwd", "folder", "--input", given, "--", program, "{InputFile}")
    jobfit.submit("--no-worker", "--", "true")
    (os.rmdir if gone == "folder" else os.unlink)(jobfit.dir / gone)
    jobfit.run("wait", "1", code=1)
    jobfit.run("wait", "2")
    job = jobfit.job(1)
    assert (job["state"], job["reason"]) == ("failed", "cannot-start")
    assert str(jobfit.dir / gone) in job["detail"]


def test_the_left_side_of_a_pipe_fails_the_job(jobfit):
    jobfit.run("run-local", "-c", "sh -c 'exit 5' | cat", code=5)
    jobfit.run("run-local", "-c", "false; true", code=1)


def test_a_reader_that_leaves_early_is_explained_with_the_way_out(jobfit):
    message = jobfit.run("run-local", "-c", "seq 1000000 | head -1", code=141).stderr
    assert "SIGPIPE" in message and "--no-pipefail" in message
    assert jobfit.run("run-local", "--no-pipefail", "-c", "seq 1000000 | head -1").stdout == "1\n"


@pytest.mark.slow
def test_submit_leaves_standard_input_alone_and_returns_at_once(jobfit):
    gate = jobfit.gate()
    # Descriptor 7 stands for what ssh or make leaves open: if the worker kept it, the pipe would never end.
    script = 'printf "a\\nb\\nc\\n" | while read -r x; do echo "$x=$(jobfit submit -c "cat; $1" 7>&1)"; done'
    result = subprocess.run(
        ["bash", "-c", script, "-", gate.line], env=jobfit.env, cwd=jobfit.dir, capture_output=True
    )
    assert result.stdout == b"a=1\nb=2\nc=3\n"
    gate.open()
    jobfit.run("wait", "--all")
    assert jobfit.run("logs", "1").stdout == ""


def test_an_empty_environment_is_enough(jobfit):
    kept = ("JOBFIT_STATE_DIR", "JOBFIT_CONFIG", "JOBFIT_TEST_OWNER")
    jobfit.env = {name: jobfit.env[name] for name in kept}
    assert jobfit.run("run-local", "-c", "echo é | cat; echo ${LC_CTYPE-unset}").stdout == "é\nunset\n"
    assert jobfit.run("run-local", "--", "echo", "plain").stdout == "plain\n"


def test_a_line_that_skips_the_shell_behaves_as_under_bash(jobfit):
    jobfit.write("no-shebang", "echo ran $1\n", 0o755)
    assert jobfit.run("run-local", "-c", "./no-shebang a").stdout == "ran a\n"
    assert jobfit.run("run-local", "--", "./no-shebang", "b").stdout == "ran b\n"
    assert (
        jobfit.run("run-local", "-c", "greet you", env={"BASH_FUNC_greet%%": "() { echo hi $1; }"}).stdout
        == "hi you\n"
    )
    assert "not found" in jobfit.run("run-local", "-c", "no-such-program", code=127).stderr


def test_stream_options_take_placeholders(jobfit):
    for name in "ab":
        jobfit.write(f"{name}.in", name)
    streams = ("--stdin", "{x}.in", "--stdout", "out/{x}.txt", "--stderr", "out/{x}.txt")
    jobfit.run("run-local", "--sweep", "x=a,b", *streams, "-c", "cat; echo ! >&2; echo end")
    assert [jobfit.read(f"out/{name}.txt") for name in "ab"] == ["a!\nend\n", "b!\nend\n"]
    assert jobfit.run("logs", "2").stdout == "b!\nend\n"
    assert (
        "same.txt"
        in jobfit.run("submit", "--sweep", "x=a,b", "--stdout", "same.txt", "-c", "true", code=2).stderr
    )


def test_output_through_a_process_substitution_is_complete(jobfit):
    jobfit.run("run-local", "-c", "seq 3 > >(sleep 0.2; cat > late.txt)")
    assert jobfit.read("late.txt") == "1\n2\n3\n"


@pytest.mark.slow
def test_a_sweep_is_the_product_with_the_last_varying_fastest(jobfit):
    ids = jobfit.submit("--wait", "--sweep", "a=x,y", "--sweep", "n=1..2", "--", "echo", "{a}{n}")
    assert [jobfit.run("logs", job_id).stdout for job_id in ids] == ["x1\n", "x2\n", "y1\n", "y2\n"]


def test_commands_come_from_standard_input(jobfit):
    assert jobfit.submit("--wait", "--commands", "-", input="echo one\n\nexit 3\n", code=1) == [1, 2]
    assert [(job["state"], job["exit_code"]) for job in jobfit.jobs()] == [("done", 0), ("failed", 3)]


@pytest.mark.slow
def test_logs_by_step_stream_and_tail(jobfit):
    jobfit.write(
        "p.toml",
        '[[step]]\nname = "a"\nrun = "seq 3; echo oops >&2"\n[[step]]\nname = "b"\nrun = "seq 4 5"\n',
    )
    jobfit.run("submit", "--wait", "--protocol", "p.toml")
    cases = {
        (): "12345",
        ("--step", "a"): "123",
        ("--step", "2"): "45",
        ("--tail", "3"): "345",
        ("--tail", "0"): "",
    }
    for options, expected in cases.items():
        assert jobfit.run("logs", "1", *options).stdout == "".join(f"{digit}\n" for digit in expected)
    assert jobfit.run("logs", "1", "--stderr").stdout == "oops\n"


def test_logs_follow_prints_as_it_comes_and_ends_with_the_job(jobfit):
    gate = jobfit.gate()
    jobfit.submit("-c", f"echo first; {gate.line}; echo second")
    follower = jobfit.start("logs", "1", "--follow")
    assert follower.stdout.readline() == "first\n"
    gate.open()
    assert (follower.stdout.read(), follower.wait()) == ("second\n", 0)


def test_a_dry_run_prints_commands_and_changes_nothing(jobfit):
    jobfit.write("p.toml", '[[step]]\nname = "a"\nrun = "touch {x}"\ncpus = 0.5\n')
    text = jobfit.run("submit", "--dry-run", "--protocol", "p.toml", "--sweep", "x=one,two words").stdout
    assert [line for line in text.splitlines() if not line.startswith("#")] == [
        "touch one",
        "touch 'two words'",
    ]
    assert "cpus 0.5" in text
    assert not jobfit.state.exists() and os.listdir(jobfit.dir) == ["p.toml"]


def test_status_json_has_the_documented_shape(jobfit):
    jobfit.run("run-local", "--name", "s3", "--cpus", "1", "--mem", "100M", "-c", "exit 1", code=1)
    status = jobfit.status()
    assert status["counts"] == {"failed": 1}
    assert {"cpus", "memory_bytes"} <= status["pool"].keys() and {"state", "pid"} <= status["worker"].keys()
    job = status["jobs"][0]
    expected = {
        "id": 1,
        "batch": 1,
        "name": "s3",
        "state": "failed",
        "reason": "exit",
        "exit_code": 1,
        "workspace": None,
    }
    assert expected.items() <= job.items()
    (attempt,) = job["steps"][0]["attempts"]
    assert {
        "exit_code": 1,
        "signal": None,
        "host": os.uname().nodename,
        "cluster_id": None,
    }.items() <= attempt.items()
    assert {"cpus": 1, "memory_bytes": 100 << 20, "disk_bytes": 0}.items() <= attempt["grant"].items()
    assert attempt["started_at"] < attempt["ended_at"]
    assert attempt["used"]["memory_bytes"] > 0 and attempt["used"]["disk_bytes"] is None
    assert "jobs" not in jobfit.status("--summary")


def test_a_stream_that_turns_out_to_be_a_named_pipe_fails_rather_than_hangs(jobfit):
    jobfit.submit("--", "mkfifo", "pipe")
    assert (
        "named pipe"
        in jobfit.run("run-local", "--after", "1", "--stdin", "pipe", "--", "cat", code=None).stderr
    )


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams_do_no_harm(jobfit, closed):
    jobfit.run("submit", "--wait", "--", "echo", "ran", prefix=["sh", "-c", f'exec "$@" {closed}', "sh"])
    assert jobfit.run("logs", "1").stdout == "ran\n"
