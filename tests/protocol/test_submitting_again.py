"""Submitting into the same --out runs what is out of date, and nothing else."""

import json
import os
import shutil
import subprocess

import pytest

from jobfit.freshness import fingerprints

PROTOCOL = """
    inputs = ["text"]
    params.mark = "!"

    [[step]]
    name = "upper"
    run = "tr a-z A-Z < {InputFile} > upper.tmp; : {ThreadN} {MemoryMB} {Job}"
    temp = ["*.tmp"]

    [[step]]
    name = "mark"
    run = "(cat {LastOutput}; echo {mark}) > draft"

    [[step]]
    name = "publish"
    run = "mv draft final"

    [[gather]]
    name = "merge"
    run = "cat {Each:final} >> all"
"""
SUBMIT = ("--protocol=p.toml", "--samples=sheet.csv", "--out=out")
EVERY_STEP = ["upper", "mark", "publish"]


@pytest.fixture
def lab(jobfit):
    jobfit.write("p.toml", PROTOCOL)
    jobfit.write("sheet.csv", "sample,text\none,a\ntwo,b\n")
    for name in "abc":
        jobfit.write(name, name)
    jobfit.run("submit", "--wait", *SUBMIT)
    return jobfit


def submit_again(jobfit, *options, spared=()):
    """The steps that ran, by job. They must be those that --dry-run foretold, but for the jobs `spared`."""
    planned = json.loads(jobfit.run("submit", "--dry-run", "--json", *SUBMIT, *options).stdout)["jobs"]
    jobs = jobfit.jobs(*jobfit.submit("--wait", *SUBMIT, *options))
    ran = {job["name"]: [step["name"] for step in job["steps"] if step["attempts"]] for job in jobs}
    assert ran == {
        job["name"]: [s["name"] for s in job["steps"] if s["will_run"] and job["name"] not in spared]
        for job in planned
    }
    return {name: steps for name, steps in ran.items() if steps}


def edit(jobfit, old, new):
    jobfit.write("p.toml", jobfit.read("p.toml").replace(old, new))


@pytest.mark.slow
def test_a_new_grant_a_touched_input_and_files_that_were_deleted_or_moved_are_no_change(lab):
    assert {path.name for path in (lab.dir / "out/one").iterdir()} == {".jobfit", "final"}
    os.utime(lab.dir / "a", (1, 1))
    assert submit_again(lab, "--mem=77M", "--cpus=0.5") == {}
    assert lab.read("out/all") == "A!\nB!\n"


@pytest.mark.slow
def test_a_row_at_the_top_runs_alone_with_the_gather(lab):
    lab.write("sheet.csv", "sample,text\nnew,c\none,a\ntwo,b\n")
    assert submit_again(lab) == {"new": EVERY_STEP, "merge": ["merge"]}
    assert lab.read("out/all") == "C!\nA!\nB!\n"


@pytest.mark.slow
def test_a_row_that_is_taken_out_leaves_the_gather_and_keeps_its_files(lab):
    lab.write("sheet.csv", "sample,text\ntwo,b\n")
    assert submit_again(lab) == {"merge": ["merge"]}
    assert (lab.read("out/all"), lab.read("out/.jobfit/aside/.rows/one/final")) == ("B!\n", "A!\n")


@pytest.mark.slow
def test_a_changed_input_is_noticed_though_its_size_and_time_are_the_same(lab):
    before = (lab.dir / "b").stat()
    lab.write("b", "x")
    os.utime(lab.dir / "b", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"its input {lab.dir}/b changed" in lab.run("submit", "--dry-run", *SUBMIT).stdout
    assert submit_again(lab) == {"two": EVERY_STEP, "merge": ["merge"]}
    assert lab.read("out/all") == "A!\nX!\n"


@pytest.mark.slow
def test_a_changed_value_reruns_its_step_and_the_one_whose_temporary_file_it_needs(lab):
    assert submit_again(lab, "--param=mark=?") == {"one": EVERY_STEP, "two": EVERY_STEP, "merge": ["merge"]}
    assert lab.read("out/all") == "A?\nB?\n"


@pytest.mark.slow
def test_a_changed_step_reruns_with_its_successors(lab):
    edit(lab, 'temp = ["*.tmp"]', "")
    edit(lab, "[[gather]]", '[[step]]\nname = "count"\nrun = "wc -l < final > count"\n[[gather]]')
    # The gather reads nothing that has changed, which shows only once the others have run.
    assert submit_again(lab, spared=["merge"]) == {"one": ["count"], "two": ["count"]}
    edit(lab, "wc -l < final > count", "wc -c < final > bytes")
    assert submit_again(lab, spared=["merge"]) == {"one": ["count"], "two": ["count"]}
    assert not (lab.dir / "out/one/count").exists()
    assert lab.read("out/one/.jobfit/aside/1/count") == "1\n"


@pytest.mark.slow
@pytest.mark.parametrize("purged", ["out/two/final", "out/two"])
def test_what_was_purged_is_rebuilt(lab, purged):
    (shutil.rmtree if (lab.dir / purged).is_dir() else os.unlink)(lab.dir / purged)
    assert submit_again(lab, spared=["merge"]) == {"two": EVERY_STEP}  # It comes out the same.
    assert lab.read("out/all") == "A!\nB!\n"


@pytest.mark.slow
def test_force_runs_all_and_keeps_the_users_files(lab):
    lab.write("out/one/notes.tmp", "mine")
    assert submit_again(lab, "--force") == {"one": EVERY_STEP, "two": EVERY_STEP, "merge": ["merge"]}
    assert (lab.read("out/all"), lab.read("out/one/notes.tmp")) == ("A!\nB!\n", "mine")


@pytest.mark.slow
def test_the_workspace_is_enough_without_the_state_directory(lab):
    lab.env["JOBFIT_STATE_DIR"] = str(lab.base / "other-state")
    assert submit_again(lab) == {}


def test_a_workspace_keeps_its_commands_for_people(lab):
    commands = [line for line in lab.read("out/one/.jobfit/commands.sh").splitlines() if line[:1] not in "#"]
    assert commands[1:] == [f"(cat {lab.dir}/out/one/upper.tmp; echo '!') > draft", "mv draft final"]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["cat {data}/* > copy", 'cat "$FILE" > copy'])
def test_a_changed_file_in_a_folder_or_behind_a_variable_is_noticed(jobfit, run):
    env = "env.FILE = '{data}/x'" if "FILE" in run else ""
    jobfit.write("p.toml", f"references.data = 'data'\n[[step]]\nname = 'copy'\nrun = '{run}'\n{env}")
    jobfit.write("sheet.csv", "sample\none\n")
    jobfit.write("data/x", "old")
    assert [submit_again(jobfit), submit_again(jobfit)] == [{"one": ["copy"]}, {}]
    jobfit.write("data/x", "newer")
    assert submit_again(jobfit) == {"one": ["copy"]}


@pytest.mark.slow
def test_half_an_output_is_no_result_and_two_submissions_cannot_share_a_workspace(jobfit):
    gate = jobfit.gate()
    jobfit.write(
        "p.toml", f"[[step]]\nname = 'write'\nrun = '''echo a >> file; {gate.line}; echo b >> file'''"
    )
    jobfit.write("sheet.csv", "sample\none\n")
    first = jobfit.submit_one(*SUBMIT)
    gate.wait()
    assert f"job {first} is still running" in jobfit.run("submit", *SUBMIT, code=2).stderr
    elsewhere = {"JOBFIT_STATE_DIR": str(jobfit.base / "other-state")}
    assert "another job is running" in jobfit.run("submit", "--wait", *SUBMIT, env=elsewhere, code=1).stderr
    jobfit.run("kill", first)
    gate.open()
    assert submit_again(jobfit, "--skip-if-exists={Workspace}/file") == {"one": ["write"]}
    assert jobfit.read("out/one/file") == "a\nb\n"


def test_a_folder_of_the_users_is_refused(jobfit):
    jobfit.write("p.toml", "[[step]]\nrun = 'true'")
    jobfit.write("mine/thesis.txt", "")
    assert "not made by jobfit" in jobfit.run("submit", "--protocol=p.toml", "--out=mine", code=2).stderr


@pytest.mark.slow
def test_an_output_that_a_failed_step_changed_in_place_is_rebuilt(jobfit):
    steps = {"make": "echo a > file", "add": "echo b >> file; test -e ../../go"}
    jobfit.write("p.toml", "".join(f"[[step]]\nname = '{k}'\nrun = '{run}'\n" for k, run in steps.items()))
    jobfit.write("sheet.csv", "sample\none\n")
    jobfit.run("submit", "--wait", *SUBMIT, code=1)
    jobfit.write("go", "")
    assert [submit_again(jobfit), submit_again(jobfit)] == [{"one": ["make", "add"]}, {}]
    assert jobfit.read("out/one/file") == "a\nb\n"


def test_a_jobs_workspace_is_no_out(lab):
    assert "workspace of a job" in lab.run("submit", *SUBMIT, "--out=out/one", code=2).stderr


@pytest.mark.slow
def test_a_gather_by_glob_is_out_of_date_if_it_was_killed_before_its_turn(jobfit):
    jobfit.write("p.toml", "[[step]]\nrun = 'echo {sample} > a'\n[[gather]]\nrun = 'cat */a > all'")
    jobfit.write("sheet.csv", "sample\none\n")
    submit_again(jobfit)
    jobfit.write("sheet.csv", "sample\none\ntwo\n")
    _, added, gather = jobfit.submit("--hold", *SUBMIT)
    jobfit.run("kill", gather)
    jobfit.run("release", added)
    jobfit.run("wait", added)
    assert [submit_again(jobfit), submit_again(jobfit)] == [{"cat": ["cat"]}, {}]
    assert jobfit.read("out/all") == "one\ntwo\n"


@pytest.mark.slow
def test_out_is_still_known_once_its_empty_folders_are_purged(jobfit):
    jobfit.write("p.toml", "[[step]]\nrun = 'touch made'")
    jobfit.write("sheet.csv", "sample\none\n")
    submit_again(jobfit)
    subprocess.run(["find", jobfit.dir / "out", "-type", "d", "-empty", "-delete"], check=True)
    assert submit_again(jobfit) == {}


def test_an_input_that_was_not_read_whole_counts_as_changed_when_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_READ_BYTES_PER_STEP", (64 << 20) + 1)
    paths = [str(tmp_path / name) for name in ("a-large", "b-small", "c-past-the-bound")]
    for path, size in zip(paths, (65 << 20, 1, 1), strict=True):
        with open(path, "wb") as file:
            file.truncate(size)
    recorded = fingerprints.fingerprints(paths)
    assert all(fingerprints.is_unchanged(path, recorded[path], "/") for path in paths)
    for path in paths:
        os.utime(path, (1, 1))
    assert [fingerprints.is_unchanged(path, recorded[path], "/") for path in paths] == [False, True, False]


@pytest.mark.slow
def test_of_several_submissions_at_once_one_gets_a_new_out_and_it_stays_marked(jobfit):
    jobfit.write("p.toml", "[[step]]\nrun = 'true'")
    jobfit.write("sheet.csv", "sample\none\n")
    racers = [jobfit.start("submit", "--no-worker", *SUBMIT) for _ in range(4)]
    assert sorted(racer.wait() for racer in racers) == [0, 2, 2, 2]
    jobfit.run("wait", "--all")
    assert submit_again(jobfit) == {}


@pytest.mark.slow
@pytest.mark.parametrize("also", ["", "{History:1-base}"])
def test_many_jobs_are_checked_as_few_are(jobfit, tmp_path, also):
    """A fork checks the later half, unless it needs the database, as for `{History:}`."""
    settings = tmp_path / "home/.toolrc"
    settings.write_text("old\n")
    home = {"HOME": str(settings.parent)}
    jobfit.write("base.toml", '[[step]]\nrun = "touch base"')
    jobfit.run("run", "--protocol=base.toml", "--out=base")
    rows = [f"s{number:03}" for number in range(220)]
    for row in rows:
        jobfit.write(f"in/{row}", "old\n")
    jobfit.write("sheet.csv", "sample,text\n" + "".join(f"{row},in/{row}\n" for row in rows))
    jobfit.write("tool.sh", "cat ~/.toolrc\n")
    line = f"cat {{text}} {also} > copy; [ {{sample}} != s200 ] || sh ../../tool.sh"
    jobfit.write("p.toml", f'inputs = ["text"]\n[[step]]\nrun = "{line}"')
    jobfit.run("run", *SUBMIT, env=home)

    settings.write_text("newer\n")
    for row in ("s005", "s219"):
        jobfit.write(f"in/{row}", "newer\n")
    os.unlink(jobfit.dir / "out/s150/copy")
    told = jobfit.run("run", *SUBMIT, env=home).stderr
    assert f"another version of {settings}" in told and "217 skipped" in told
    assert [row for row in rows if jobfit.read(f"out/{row}/copy") != "old\n"] == ["s005", "s219"]

    for row in ("s210", "s010"):
        journal = jobfit.write(f"out/{row}/.jobfit/journal.json", '{"version": 99}')
        assert str(journal) in jobfit.run("run", *SUBMIT, code=2).stderr
