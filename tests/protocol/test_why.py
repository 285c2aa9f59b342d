"""`jobfit why`, the reasons for reruns, and `--accept`."""

import json
import shutil
from pathlib import Path

import pytest

RUN = ("--protocol", "p.toml", "--out", "out")
PIPELINE = """
[params]
k = 1
[[step]]
name = "make"
run = "bash ../../make.sh {k} > x"
[[step]]
name = "double"
run = "cat x x > y; test ! -e ../../broken"
[[gather]]
name = "merge"
run = "cat {Each:y} > all"
"""


@pytest.fixture
def project(jobfit):
    jobfit.write("p.toml", PIPELINE)
    jobfit.write("make.sh", "cat ../../raw.txt; echo $1\n")
    jobfit.write("raw.txt", "raw\n")
    return jobfit


def why(jobfit, *args, **options):
    return json.loads(jobfit.run("why", *args, "--json", **options).stdout)


def names(paths):
    return {Path(path).name for path in paths}


def states(jobfit, *args, **options):
    jobfit.run("run", *RUN, *args, **options)
    return [job["state"] for job in jobfit.jobs("last")]


def comment(jobfit):
    jobfit.write("make.sh", jobfit.read("make.sh") + "# a note\n")


@pytest.mark.slow
def test_why_follows_a_file_back_to_the_raw_inputs_and_their_changes(project):
    project.run("run", *RUN)
    project.write("raw.txt", "other\n")
    answer = why(project, "out/all", "--all")
    assert [step["step"] for step in answer["steps"]] == ["merge", "double", "make"]
    assert names(answer["raw_inputs"]) == {"make.sh", "raw.txt"}
    assert "cat" in names(answer["steps"][2]["programs"])
    assert [len(step["changes"]) for step in answer["steps"]] == [0, 0, 1]
    text = project.run("why", "out/all").stdout
    assert "make: its input raw.txt changed" in text
    assert "--protocol p.toml" in text
    assert why(project, 1)["steps"][0]["command"] == "bash ../../make.sh 1 > x"


def test_why_needs_only_the_results_of_a_copied_project(project, tmp_path):
    project.run("run", *RUN)
    copy = tmp_path / "copy"
    shutil.copytree(Path(project.job(2)["workspace"]).parent, copy)
    (copy / "raw.txt").write_text("other\n")
    (step,) = why(project, copy / "out/p/x", env={"JOBFIT_STATE_DIR": str(tmp_path / "none")})["steps"]
    assert step["changes"] == [f"its input {copy}/raw.txt changed"]
    assert not (tmp_path / "none").exists()


def test_why_tells_of_an_output_that_was_edited_and_refuses_a_stranger(project):
    project.run("run", *RUN)
    project.write("out/p/x", "by hand\n")
    assert "its output out/p/x was written after" in project.run("why", "out/p/x").stdout
    assert "no finished step" in project.run("why", "raw.txt", code=2).stderr


@pytest.mark.slow
def test_why_tells_of_a_later_job_that_is_blocked(project):
    project.run("run", *RUN, "--sweep=k=1")
    project.write("broken", "")
    project.run("run", *RUN, "--sweep=k=1,2", code=None)
    (step,) = why(project, "out/all")["steps"]
    assert step["changes"][-1] == "job 5 was submitted for these results since, and is blocked"


def test_why_says_that_a_step_was_not_observed(project):
    project.run("run", *RUN, "--no-observe")
    steps = why(project, "out/p/y", "--all")["steps"]
    assert [step["not_observed"] for step in steps] == ["observing was turned off"] * 2
    assert "raw.txt" not in names(steps[1]["read"])


@pytest.mark.slow
def test_a_rerun_names_its_parameter_or_file_everywhere(project):
    project.run("run", *RUN)
    reason = "its parameter k changed"
    assert reason in project.run("run", *RUN, "--param", "k=2", "--dry-run").stdout
    project.run("run", *RUN, "--param", "k=2")
    assert [step["why"] for step in project.job(3)["steps"]] == [reason, "an earlier step had to run"]
    assert reason in project.run("status", 3).stdout
    assert why(project, "out/p/x")["steps"][0]["reason"] == reason
    assert project.job(4)["steps"][0]["why"].endswith("out/p/y changed")
    assert f"make: {reason}" in project.run("report", "-o", "-").stdout


@pytest.mark.slow
def test_an_accepted_change_holds_until_the_next_one(project):
    project.run("run", *RUN)
    comment(project)
    journal = project.read("out/p/.jobfit/journal.json")
    assert "to run" not in project.run("run", *RUN, "--accept", "--dry-run").stdout
    assert project.read("out/p/.jobfit/journal.json") == journal
    assert states(project, "--accept") == states(project) == ["skipped", "skipped"]
    (step,) = why(project, "out/p/x")["steps"]
    assert (names(step["accepted"]), step["changes"]) == ({"make.sh"}, [])
    comment(project)
    assert states(project)[0] == "done"
    assert why(project, "out/p/x")["steps"][0]["accepted"] == []


@pytest.mark.slow
def test_accept_covers_no_parameter_and_nothing_that_is_made_anew(project):
    project.run("run", *RUN)
    comment(project)
    assert states(project, "--accept", "--param", "k=2") == ["done", "done"]
    assert project.read("out/all") == "raw\n2\n" * 2


@pytest.mark.slow
def test_resume_accepts_too(project):
    broken = Path(project.write("broken", ""))
    project.run("run", *RUN, code=1)
    comment(project)
    broken.unlink()
    assert "make.sh" in project.run("resume", 1, "--accept", "--wait").stderr
    assert [len(step["attempts"]) for step in project.job(1)["steps"]] == [1, 2]


@pytest.mark.slow
def test_changed_software_is_told_of_and_reruns_nothing(project, tmp_path):
    settings = tmp_path / "home/.toolrc"
    settings.write_text("old\n")
    project.write("make.sh", "cat ~/.toolrc\n")
    home = {"HOME": str(settings.parent)}
    project.run("run", *RUN, env=home)
    settings.write_text("newer\n")
    told = project.run("run", *RUN, env=home).stderr
    assert f"another version of {settings}" in told
    assert "2 skipped" in told
    assert why(project, "out/p/x")["steps"][0]["changed_software"] == [str(settings)]


def test_the_results_keep_their_submit_line_and_protocol_without_secrets(project):
    protocol = PIPELINE.replace("{k} >", "{k} {word} --password hunter2 >")
    project.write("p.toml", protocol)
    project.run("run", *RUN, "--param", "word=s3cr3t-value", env={"API_TOKEN": "s3cr3t-value"})
    assert project.read("out/.jobfit/protocol.toml") == project.read("p.toml").replace("hunter2", "***")
    assert "word=***" in project.read("out/.jobfit/submissions.sh")
    shown = project.run("why", "out/all", "--all").stdout
    assert "make.sh 1 *** --password ***" in shown
    assert "s3cr3t" not in shown


@pytest.mark.slow
def test_why_follows_cached_commands(jobfit):
    for raw in ("one", "another"):
        jobfit.write("raw.txt", raw)
        jobfit.run("run", "--cache", "-c", "cat raw.txt > middle")
    for _ in range(2):
        jobfit.run("run", "--cache", "-c", "cat middle > last.txt")
    assert jobfit.job(2)["steps"][0]["why"].endswith("raw.txt changed")
    jobfit.write("raw.txt", "a third")
    answer = why(jobfit, "last.txt", "--all")
    assert [(step["job"], len(step["changes"])) for step in answer["steps"]] == [(3, 0), (2, 1)]
    assert names(answer["raw_inputs"]) == {"raw.txt"}
    assert why(jobfit, 4, "--all") == answer


def test_doctor_tries_to_observe(jobfit):
    assert "can see which files a step reads" in jobfit.run("doctor").stdout
