"""A name that matches in several projects changes only the jobs of the current folder."""

import pytest

from support.cli import PYTHON

PROTOCOL = '[params]\nq = 20\n[[stage]]\nname = "filter"\nper = ["sample"]\nrun = "echo q={q} > x"\n'


def in_each_project(jobfit, *arguments):
    for project in ("published", "new"):
        jobfit.write(f"{project}/p.toml", PROTOCOL)
        work = ("--protocol", "p.toml", "--sweep", "sample=S1", "--out", "results")
        jobfit.submit(*arguments, *work, cwd=jobfit.dir / project)


@pytest.mark.parametrize("folder", ["new", "new/results/filter"])
def test_resume_leaves_the_results_of_another_project(jobfit, folder):
    in_each_project(jobfit, "--wait")
    redo = ("resume", "--name", "filter/S1", "--from", "filter", "--param", "q=5", "--wait")
    assert "left out job 1" in jobfit.run(*redo, cwd=jobfit.dir / folder).stderr
    assert [jobfit.read(f"{each}/results/filter/S1/x") for each in ("published", "new")] == [
        "q=20\n",
        "q=5\n",
    ]


@pytest.mark.parametrize(
    "command",
    ["resume", "kill", "hold", "release", "priority 3", "pause", "unpause", "change --mem 1G", "clean"],
)
def test_from_outside_both_projects_a_change_is_refused(jobfit, command):
    in_each_project(jobfit, "--no-worker")
    said = jobfit.run(*command.split(), "--name", "filter/*", code=2).stderr
    assert "nothing was changed" in said and "work/new: job 2" in said and "work/published: job 1" in said


@pytest.mark.slow
def test_python_changes_one_project_and_sees_both(jobfit):
    in_each_project(jobfit, "--no-worker")
    code = "import jobfit; q = jobfit.Queue(); print(q.kill(name='filter/*'), len(q.jobs(name='filter/*')))"
    assert jobfit.run("-c", code, program=PYTHON, cwd=jobfit.dir / "new").stdout == "1 2\n"
    assert [job["state"] for job in jobfit.jobs()] == ["waiting", "killed"]


def test_a_name_in_one_project_is_found_from_anywhere(jobfit):
    jobfit.submit("--no-worker", "--name", "fit", "-s", "n=1,2", "--", "true")
    jobfit.submit("--no-worker", "--name", "fit", "--", "true")
    jobfit.run("kill", "--name", "fit", cwd="/")
    assert jobfit.counts() == {"killed": 3}
