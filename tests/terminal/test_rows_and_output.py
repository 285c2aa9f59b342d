"""Files and lines in; output and results out."""

import csv
import io
import json
import os
import random
import subprocess

import pytest

from support.cli import SMALL

PIECES = [
    b" ",
    b",",
    b"'",
    b'"',
    b"\n",
    b"#",
    b"-",
    b"\xff",
    b";",
    b"$(x)",
    b"{file}",
    b"*",
    b"\\",
    b"~",
    b"=",
    b"\r",
    b"a",
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", ["argv", "shell"])
def test_any_file_name_arrives_unchanged(jobfit, seed, form):
    chance, folder = random.Random(seed), os.fsencode(jobfit.dir)
    names = {
        b"".join(chance.choices([*PIECES, "é".encode()], k=chance.randint(1, 6))) for _ in range(25)
    } | set(PIECES)
    for name in names:
        os.close(os.open(folder + b"/" + name, os.O_CREAT))

    def passed(key, *options, input=None):
        command = ("printf", r"%s\0") if form == "argv" else ("-c", rf"printf '%s\0' {{{key}}}")
        process = jobfit.start(
            "run", "-k", *SMALL, *options, *command, text=False, errors=None, stdin=subprocess.PIPE
        )
        stdout, stderr = process.communicate(input)
        assert process.returncode == 0, stderr
        return stdout

    assert sorted(passed("file", "--files", "*").split(b"\0")[:-1]) == sorted(
        folder + b"/" + name for name in names
    )
    listed = b"".join(name + b"\0" for name in sorted(names))
    assert passed("line", "--lines", "-", "-0", input=listed) == listed


def printed(jobfit, *arguments, **options):
    return jobfit.run("run", "--print", *arguments, **options).stdout.splitlines()


@pytest.mark.slow
def test_lines_are_as_typed_and_give_a_product(jobfit):
    (jobfit.dir / "l").write_bytes(b"\xef\xbb\xbf# a,b \r\n\r\nlast")
    assert printed(jobfit, "--lines", "l", "-c", 'echo "[{line}]"') == ["[# a,b ]", "[]", "[last]"]
    assert printed(jobfit, "-a", "x=-", "-s", "y=1,2", "echo", "{x}{y}", input="a\nb\n") == [
        "a1",
        "a2",
        "b1",
        "b2",
    ]
    assert "has no lines" in jobfit.run("run", "--lines", "-", "echo", input="").stderr
    assert "Add -0" in jobfit.run("submit", "--lines", "-", "echo", input="a\0b", code=2).stderr


def test_parts_of_a_path_and_a_key_of_that_very_name(jobfit):
    line = ("echo", "{p.name}", "{p.stem}", "{p.parent}")
    assert printed(jobfit, "-s", "p=a/b.tar.gz,c", *line) == ["b.tar.gz b.tar a", "c c ."]
    assert printed(jobfit, "-s", "p=a/b.c", "--param", "p.stem=own", *line) == ["b.c own a"]


@pytest.mark.slow
def test_decimal_ranges_and_values_that_look_like_several(jobfit):
    assert printed(jobfit, "-s", "x=-0.1..0.2..0.1,1..1.5..0.25", "echo", "{x}") == [
        "-0.1",
        "0.0",
        "0.1",
        "0.2",
        "1.00",
        "1.25",
        "1.50",
    ]
    for value in ("1-10", "*.fq", "a b", "[1,2]"):
        assert "is taken as" in jobfit.run(
            "submit", "--dry-run", "-s", f"x={value}", "echo", "{x}"
        ).stderr.replace("are", "is")
    assert "rising" in jobfit.run("submit", "-s", "x=0.5..0.1..0.1", "echo", "{x}", code=2).stderr


def test_literal_leaves_every_brace(jobfit):
    assert printed(jobfit, "--literal", "echo", "{Job}", "\\{Job}", "{a||b}") == ["{Job} \\{Job} {a||b}"]
    assert printed(jobfit, "--literal", "-c", "echo {InputFile} '{ThreadN}'") == ["{InputFile} {ThreadN}"]


@pytest.mark.slow
def test_output_comes_whole_and_in_order_as_soon_as_it_can(jobfit):
    gate = jobfit.gate()
    line = f"echo begin {{n}}; if [ {{n}} = 2 ]; then {gate.line}; fi; printf end"
    process = jobfit.start("run", "--tag", *SMALL, "--name", "j{n}", "-s", "n=1..3", "-c", line)
    assert [process.stdout.readline() for _ in range(3)] == ["j1\tbegin 1\n", "j1\tend\n", "j2\tbegin 2\n"]
    jobfit.run("wait", 3)
    gate.open()
    assert process.stdout.read() == "j2\tend\nj3\tbegin 3\nj3\tend\n"
    assert process.wait() == 0
    assert jobfit.run("logs", "last", "--tail", 1, "--tag").stdout == "j1\tend\nj2\tend\nj3\tend\n"
    assert jobfit.run("logs", "3,1").stdout == "begin 1\nendbegin 3\nend"


def test_an_attempt_that_is_repeated_is_no_part_of_the_output(jobfit):
    line = "echo {n} $JOBFIT_ATTEMPT; sleep 0.2; test $JOBFIT_ATTEMPT = 2"
    assert printed(jobfit, "--retries", 1, "-s", "n=a,b", "-c", line) == ["a 2", "b 2"]


def test_the_empty_log_of_a_failure_points_to_its_errors(jobfit):
    jobfit.run("run", "ls", "absent", code=2)
    assert "jobfit logs 1 --stderr" in jobfit.run("logs", 1).stderr


@pytest.mark.slow
def test_results_have_values_and_what_the_jobs_gave(jobfit):
    jobfit.write(
        "fit.py",
        "def run(lr: float):\n    return {'loss': lr / 3e6, 'lr': '=x', 'deep': [1]} if lr < 3 else 1 / 0",
    )
    jobfit.run("run", "--call", "fit:run", "-s", "lr=-1,3", code=1)
    first, second = csv.DictReader(io.StringIO(jobfit.run("results", "last", "--csv").stdout))
    assert (first["lr"], float(first["loss"]), first["result.lr"], first["deep"]) == (
        "-1",
        -1 / 3e6,
        "'=x",
        "[1]",
    )
    assert (second["state"], second["loss"]) == ("failed", "")
    assert jobfit.run("results", "last").stdout.split()[:6] == ["ID", "lr", "STATE", "TIME", "MEMORY", "loss"]
    assert json.loads(next(csv.DictReader(io.StringIO(jobfit.run("report", "--csv").stdout)))["values"]) == {
        "lr": "-1"
    }

    jobfit.run("run", "-s", "text=5,oops", "-c", "echo {text} > $JOBFIT_RESULT")
    jobs = json.loads(jobfit.run("results", "last", "--json").stdout)["jobs"]
    assert [(job["result"], job["problem"]) for job in jobs] == [(5, None), (None, "the result is not JSON")]
    assert jobs[0]["peak_memory_bytes"] > 0


@pytest.mark.slow
def test_a_job_that_is_up_to_date_keeps_its_result_and_one_that_ran_again_does_not(jobfit):
    for line, state, result in (
        ("echo 1 > $JOBFIT_RESULT", "done", 1),
        (None, "skipped", 1),
        ("true", "done", None),
    ):
        if line:
            jobfit.write("p.toml", f"[[step]]\nrun = '{line}'")
        jobfit.run("run", "--protocol", "p.toml", "--out", "out")
        (job,) = json.loads(jobfit.run("results", "last", "--json").stdout)["jobs"]
        assert (job["state"], job["result"]) == (state, result)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("-c", "rm -f {}"), "Write {file}"),
        (("echo", "{.}"), "Write {file}"),
        (("-c", "wc -l"), "Write {file}"),
        (("-c", "sort {file} > {file.parent}/{file.stem}.txt"), "both read and written"),
        (("-c", "sort {file} > {file.stem}.out"), "would both write"),
    ],
)
def test_a_command_that_would_miss_or_spoil_its_files_is_refused(jobfit, command, message):
    for folder in "ab":
        jobfit.write(f"{folder}/s.txt", "kept")
    assert message in jobfit.run("run", "--files", "*/s.txt", *command, code=2).stderr
    tagged = jobfit.run(
        "run", "--tag", "--files", "*/s.txt", "-c", "cat {file} >> {file.name}; cat {file}"
    ).stdout
    assert tagged == "a/s.txt\tkept\nb/s.txt\tkept\n"


def test_a_fit_that_diverged_does_not_look_like_one_with_no_result(jobfit):
    jobfit.write("fit.py", "def run(x: float):\n    return x")
    jobfit.run("run", "--call", "fit:run", "-s", "x=nan,-inf")
    assert [
        row["result"] for row in csv.DictReader(io.StringIO(jobfit.run("results", "last", "--csv").stdout))
    ] == ["nan", "-inf"]
