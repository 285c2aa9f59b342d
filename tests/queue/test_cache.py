"""`--cache`: a plain command is skipped if what it read and wrote is unchanged."""

import json
import os

import pytest

from support.cli import PYTHON, SMALL

ETL = ("--files", "raw/*.csv", "-c", "mkdir -p clean; sh etl.sh {file} > clean/{file.name}")


def ran(jobfit, *args, **options):
    """Runs a cached batch, and returns the places in it of the jobs that were not skipped."""
    ids = jobfit.submit("--cache", "--wait", *SMALL, *args, **options)
    states = [job["state"] for job in sorted(jobfit.jobs(*ids), key=lambda job: job["id"])]
    assert set(states) <= {"done", "skipped"}
    return [place for place, state in enumerate(states) if state == "done"]


def reasons(jobfit, *args):
    jobs = json.loads(jobfit.run("submit", "--cache", "--dry-run", "--json", *args).stdout)["jobs"]
    return [job["steps"][0]["why"].replace(f"{jobfit.dir}/", "") for job in jobs]


@pytest.fixture
def project(jobfit):
    jobfit.write("etl.sh", 'cat header "$1"\n')
    jobfit.write("header", "first\n")
    for name in "ab":
        jobfit.write(f"raw/{name}.csv", f"{name}\n")
    assert ran(jobfit, *ETL) == [0, 1]
    return jobfit


@pytest.mark.slow
def test_only_the_jobs_whose_files_changed_run_again(project):
    assert ran(project, *ETL) == []
    project.write("raw/b.csv", "B\n")
    assert reasons(project, *ETL) == ["up to date", "its input raw/b.csv changed"]
    assert ran(project, *ETL) == [1]
    project.write("header", "other\n")
    assert ran(project, *ETL) == [0, 1]
    assert project.read("clean/b.csv") == "other\nB\n"


@pytest.mark.slow
def test_a_job_whose_output_is_gone_or_edited_runs_again(project):
    (project.dir / "clean/a.csv").unlink()
    project.write("clean/b.csv", "first\nx\n")
    assert reasons(project, *ETL) == ["its output clean/a.csv is gone", "its output clean/b.csv changed"]
    assert ran(project, *ETL) == [0, 1]
    assert ran(project, "--force", *ETL) == [0, 1]


@pytest.mark.slow
def test_an_accepted_change_stays_accepted_until_the_next(project):
    project.write("etl.sh", '# A comment.\ncat header "$1"\n')
    assert ran(project, "--accept", *ETL) == []
    assert ran(project, *ETL) == []
    project.write("etl.sh", 'cat "$1"\n')
    assert ran(project, *ETL) == [0, 1]


@pytest.mark.slow
def test_a_skipped_job_has_the_logs_and_the_result_until_its_last_user_is_cleaned(jobfit):
    line = ("-c", 'echo out $$; echo err >&2; echo 7 > "$JOBFIT_RESULT"')
    printed = jobfit.run("submit", "--cache", "--print", *SMALL, *line).stdout
    assert ran(jobfit, *line) == []
    jobfit.run("clean", 1)
    assert jobfit.run("submit", "--cache", "--print", *SMALL, *line).stdout == printed
    assert jobfit.job(3)["state"] == "skipped"
    assert jobfit.run("logs", 2, "--stderr").stdout == "err\n"
    assert '"result": 7' in json.dumps(json.loads(jobfit.run("results", 3, "--json").stdout))
    jobfit.run("clean", 2, 3)
    assert [path for path in (jobfit.state / "cache").rglob("*") if not path.is_dir()] == []
    assert ran(jobfit, *line) == [0]


@pytest.mark.slow
def test_a_skipped_jobs_log_is_its_stdout_file_which_clean_leaves(jobfit):
    args = ("--stdout", "out.txt", "-c", "echo hello")
    assert (ran(jobfit, *args), ran(jobfit, *args)) == ([0], [])
    assert jobfit.run("logs", 2).stdout == "hello\n"
    jobfit.run("clean", 1, 2)
    assert jobfit.read("out.txt") == "hello\n"


@pytest.mark.slow
def test_a_job_runs_if_its_logs_were_removed(jobfit):
    ran(jobfit, "-c", "echo hello")
    jobfit.run("clean", 1, "--logs-only")
    assert ran(jobfit, "-c", "echo hello") == [0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "output"),
    [
        (("--stdout", "out.txt", "-c", "echo a"), "out.txt"),
        (("-c", "echo a > run.log"), "run.log"),
        (("-c", "echo a >> all.txt"), "all.txt"),
        (("-c", "mkdir -p .cache; echo a > .cache/data"), ".cache/data"),
        (("-c", "rm -rf out; mkdir draft; echo a > draft/x; mv draft out"), "out/x"),
    ],
)
def test_whatever_it_wrote_counts(jobfit, args, output):
    ran(jobfit, *args)
    assert reasons(jobfit, *args) == ["up to date"]
    jobfit.write(output, "b\n")
    assert reasons(jobfit, *args) == [f"its output {output} changed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "mkdir -p out; ls -l out > /dev/null; echo {n} > out/{n}.txt",
        "mkdir -p out; ls out; mkdir -p out/{n}",
        "echo {n} >> all.txt",
        "[ -e all.txt ] || echo header >| all.txt; echo {n} >> all.txt",
    ],
)
def test_siblings_do_not_outdate_each_other(jobfit, line):
    assert ran(jobfit, "-j", 1, "--sweep", "n=1..3", "-c", line) == [0, 1, 2]
    assert ran(jobfit, "-j", 1, "--sweep", "n=1..4", "-c", line) == [3]
    assert set(reasons(jobfit, "--sweep", "n=1..4", "-c", line)) == {"up to date"}


@pytest.mark.slow
def test_every_line_of_a_removed_file_is_appended_again(jobfit):
    line = ("-j", 1, "-c", "echo same >> all.txt; : {n}")
    ran(jobfit, "--sweep", "n=1,2", *line)
    (jobfit.dir / "all.txt").unlink()
    assert ran(jobfit, "--sweep", "n=2,1", *line) == [0, 1]


@pytest.mark.slow
def test_a_job_is_judged_when_it_is_due(jobfit):
    for text in ("one\n", "two\n"):
        jobfit.write("in", text)
        first = jobfit.submit_one("--cache", "--hold", *SMALL, "-c", "cat in > middle")
        second = jobfit.submit_one("--cache", "--after", first, *SMALL, "-c", "cat middle > end")
        jobfit.run("release", first)
        jobfit.run("wait", second)
        assert jobfit.read("end") == text


@pytest.mark.slow
def test_a_new_line_of_a_command_file_reaches_a_later_glob(jobfit):
    for names in ("a", "ab"):
        jobfit.write("lines", "".join(f"echo {n} > {n}.part\n" for n in names) + "cat *.part > all\n")
        ran(jobfit, "-j", 1, "--commands", "lines")
    assert jobfit.read("all") == "a\nb\n"


@pytest.mark.slow
@pytest.mark.parametrize(("look", "is_fresh"), [("ls -l out", True), ("cat out/*", False)])
def test_a_siblings_unfinished_file_counts_only_if_it_was_read(jobfit, look, is_fresh):
    jobfit.write("out/a.txt", "")
    jobfit.write("lines", f"{look}\necho a > out/a.txt\n")
    ran(jobfit, "-j", 1, "--commands", "lines")
    assert (reasons(jobfit, "-c", look) == ["up to date"]) == is_fresh


def test_a_siblings_file_counts_once_the_user_has_removed_it(jobfit):
    jobfit.write("lines", "mkdir out; echo a > out/a\nls out\n")
    ran(jobfit, "-j", 1, "--commands", "lines")
    (jobfit.dir / "out/a").unlink()
    assert reasons(jobfit, "-c", "ls out") == ["its input out/a changed"]


def test_a_file_that_it_could_have_written_but_only_read_is_an_input(jobfit):
    jobfit.write("table", "a\n")
    ran(jobfit, "-c", "cat <> table")
    jobfit.write("table", "b\n")
    assert reasons(jobfit, "-c", "cat <> table") == ["its input table changed"]


@pytest.mark.slow
def test_variables_and_standard_input_are_part_of_the_command(jobfit):
    jobfit.write("in", "a\n")
    args = ("--stdin", "in", "-c", 'cat; echo "$MODE"')
    assert ran(jobfit, *args, env={"MODE": "x"}) == [0]
    assert ran(jobfit, *args, env={"MODE": "x", "OTHER": "1"}) == []
    assert ran(jobfit, *args, env={"MODE": "y"}) == [0]
    assert ran(jobfit, "--env", "LEVEL=1", *args, env={"MODE": "y"}) == [0]
    jobfit.write("in", "b\n")
    assert ran(jobfit, *args, env={"MODE": "y"}) == [0]


@pytest.mark.slow
def test_another_program_of_the_same_name_is_another_command(jobfit):
    for folder in ("old", "new"):
        tool = jobfit.write(f"{folder}/tool", "#!/bin/sh\n", 0o755)
        assert ran(jobfit, "--", "tool", env={"PATH": f"{tool.parent}:{os.defpath}"}) == [0]


@pytest.mark.slow
def test_what_failed_or_was_not_observed_always_runs(jobfit):
    for _ in range(2):
        jobfit.run("submit", "--cache", "--wait", *SMALL, "-c", "echo x >> tries; false", code=1)
        assert ran(jobfit, "--no-observe", "-c", "true") == [0]
    assert jobfit.read("tries") == "x\nx\n"


@pytest.mark.slow
def test_a_call_follows_the_modules_that_it_imports(jobfit):
    jobfit.write("model.py", "import helper\ndef fit(n: int): return n * helper.FACTOR\n")
    args = ("--python", PYTHON, "--mem", "100M", "--call", "model:fit", "--sweep", "n=2")
    jobfit.write("helper.py", "FACTOR = 3\n")
    assert (ran(jobfit, *args), ran(jobfit, *args)) == ([0], [])
    jobfit.write("helper.py", "FACTOR = 40\n")
    assert ran(jobfit, *args) == [0]


def test_the_cache_holds_no_secret(jobfit):
    ran(jobfit, "--env", "API_TOKEN=hunter2hunter2", "-c", ": --password swordfish99; echo a > out")
    files = [*jobfit.state.glob("attempts/*/*.cached"), *jobfit.state.glob("cache/*/*")]
    stored = "".join(path.read_text() for path in files)
    assert "echo a" in stored
    assert "hunter2" not in stored and "swordfish" not in stored
