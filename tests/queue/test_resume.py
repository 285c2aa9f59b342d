import pytest

PROTOCOL = """
    inputs = ["text"]

    [[step]]
    name = "upper"
    run = "echo upper {sample} >> ../../ran; tr a-z A-Z < {InputFile} > upper.txt"

    [[step]]
    name = "reverse"
    run = "echo reverse {sample} >> ../../ran; sort -r {LastOutput} > reversed.txt"

    [[step]]
    name = "check"
    run = "echo check {sample} >> ../../ran; cat {LastOutput} >> final.txt; test ! -e ../../{sample}.broken"

    [[gather]]
    name = "merge"
    run = "echo merge >> ../ran; cat {Each:final.txt} > all.txt"
"""
SUBMIT = ("--protocol", "p.toml", "--samples", "sheet.csv", "--out", "out")
ALL = "B\nA\nD\nC\n"


@pytest.fixture
def pipeline(jobfit):
    jobfit.write("p.toml", PROTOCOL)
    jobfit.write("sheet.csv", "sample,text\none,one.txt\ntwo,two.txt\n")
    jobfit.write("one.txt", "a\nb\n")
    jobfit.write("two.txt", "c\nd\n")
    return jobfit


def take_ran(jobfit):
    """The steps that have run since the last call."""
    lines = jobfit.read("ran").splitlines()
    jobfit.write("ran", "")
    return sorted(lines)


def fail_second_sample(jobfit):
    broken = jobfit.write("two.broken", "")
    jobfit.run("submit", "--wait", *SUBMIT, code=1)
    broken.unlink()
    take_ran(jobfit)


@pytest.mark.slow
def test_one_resume_runs_the_remaining_steps_and_the_gather(pipeline):
    fail_second_sample(pipeline)
    assert [job["state"] for job in pipeline.jobs()] == ["done", "failed", "blocked"]
    assert [step["state"] for step in pipeline.job(2)["steps"]] == ["done", "done", "failed"]
    pipeline.run("wait", "--all", code=1)

    assert pipeline.run("resume", "--failed", "--wait").stdout == "2\n"

    assert take_ran(pipeline) == ["check two", "merge"]
    assert pipeline.read("out/all.txt") == ALL
    pipeline.run("wait", "--all")


def test_what_a_failed_attempt_created_is_moved_aside_and_the_users_files_stay(pipeline):
    fail_second_sample(pipeline)
    pipeline.write("out/two/notes.txt", "mine")
    pipeline.run("resume", "2", "--wait")
    assert (
        pipeline.read("out/two/final.txt") == pipeline.read("out/two/.jobfit/aside/1/final.txt") == "D\nC\n"
    )
    assert pipeline.read("out/two/notes.txt") == "mine"
    assert pipeline.job(2)["steps"][2]["outputs"] == ["final.txt"]


@pytest.mark.parametrize("step", ["reverse", "2"])
def test_resume_from_an_earlier_step(pipeline, step):
    fail_second_sample(pipeline)
    pipeline.run("resume", "2", "--from", step, "--wait")
    assert take_ran(pipeline) == ["check two", "merge", "reverse two"]
    assert pipeline.read("out/all.txt") == ALL


def test_running_a_finished_sample_again_keeps_its_gather_if_its_files_are_the_same(pipeline):
    pipeline.run("run-local", *SUBMIT)
    take_ran(pipeline)
    pipeline.run("resume", "1", "--from", "check", "--wait")
    assert take_ran(pipeline) == ["check one"]
    assert pipeline.read("out/all.txt") == ALL


@pytest.mark.slow
def test_a_whole_batch_goes_back_to_a_step(pipeline):
    pipeline.run("run-local", *SUBMIT)
    take_ran(pipeline)
    pipeline.run("resume", "--batch", "1", "--from", "check", "--wait")
    assert take_ran(pipeline) == ["check one", "check two"]
    pipeline.run("resume", "--batch", "1", "--from", "merge", "--wait")
    assert take_ran(pipeline) == ["merge"]
    pipeline.write("one.txt", "e\n")
    pipeline.run("resume", "--batch", "1", "--from", "2", "--wait")
    assert pipeline.read("out/all.txt") == "E\nD\nC\n"


def test_resume_rebuilds_outputs_that_were_purged(pipeline):
    fail_second_sample(pipeline)
    (pipeline.dir / "out/two/reversed.txt").unlink()
    (pipeline.dir / "out/one/final.txt").unlink()
    assert "reversed.txt is gone" in pipeline.run("resume", "--failed", "--wait").stderr
    assert take_ran(pipeline) == ["check one", "check two", "merge", "reverse two"]
    assert pipeline.read("out/all.txt") == ALL


@pytest.mark.parametrize(
    ("keep_partial", "expected"), [("false", "half\nwhole\n"), ("true", "half\nhalf\nwhole\n")]
)
def test_half_an_output_of_a_killed_step_is_no_result(jobfit, keep_partial, expected):
    gate = jobfit.gate()
    run = f"echo half >> result; {gate.line}; echo whole >> result"
    jobfit.write("p.toml", f'[[step]]\nname = "a"\nrun = "{run}"\nkeep_partial = {keep_partial}\n')
    jobfit.submit("--protocol", "p.toml", "--out", "out")
    gate.wait()
    jobfit.run("kill", "1")
    gate.open()
    jobfit.run("resume", "1", "--wait")
    assert jobfit.read("out/p/result") == expected


def test_resume_takes_new_values_and_needs(jobfit):
    jobfit.run("run-local", "--param", "code=4", "--mem", "20M", "-c", "exit {code}", code=4)
    jobfit.run("resume", "1", "--param", "code=0", "--mem", "40M", "--wait")
    assert [(a["exit_code"], a["grant"]["memory_bytes"] >> 20) for a in jobfit.attempts(1)] == [
        (4, 20),
        (0, 40),
    ]


@pytest.mark.slow
def test_resume_takes_a_value_for_a_default_or_for_one_line_of_a_command_file(jobfit):
    jobfit.run("run-local", "--commands", "-", input="false\nexit {code||4}\n", code=1)
    jobfit.run("resume", "--failed", "--param", "code=0", "--wait", code=1)
    assert [job["state"] for job in jobfit.jobs()] == ["failed", "done"]


@pytest.mark.parametrize("skip", [("--skip-if", "true"), ("--skip-if-exists", ".")])
def test_resume_from_a_step_runs_a_job_that_was_skipped(jobfit, skip):
    assert jobfit.run("run-local", *skip, "--", "echo", "ran").stdout == ""
    jobfit.run("resume", "1", "--from", "1", "--wait")
    assert (jobfit.job(1)["state"], jobfit.run("logs", "1").stdout) == ("done", "ran\n")


@pytest.mark.slow
def test_failed_leaves_out_killed_and_older_jobs_and_says_so(jobfit):
    jobfit.run("run-local", "--", "false", code=1)
    jobfit.run("kill", jobfit.submit_one("--hold", "--", "true"))
    result = jobfit.run("resume", "--failed", "--since", "0s")
    assert result.stdout == "" and "left out 1 older one" in result.stderr
    assert jobfit.run("resume", "--failed", "--no-worker").stdout == "1\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["1"], "--from"),
        (["3"], "blocked by 2"),
        (["2", "--from", "revers"], "Did you mean 'reverse'"),
        (["2", "--cpus", "99999"], "can never start"),
        (["2", "--param", "smaple=x"], "Did you mean 'sample'"),
        ([], "say which jobs"),
    ],
)
def test_a_resume_that_makes_no_sense_changes_nothing(pipeline, arguments, words):
    fail_second_sample(pipeline)
    assert words in pipeline.run("resume", *arguments, code=2).stderr
    assert pipeline.counts() == {"done": 1, "failed": 1, "blocked": 1}


def test_a_new_row_runs_only_that_sample_and_the_gather(pipeline):
    pipeline.run("run-local", *SUBMIT)
    take_ran(pipeline)
    pipeline.write("new.txt", "z\n")
    pipeline.write("sheet.csv", "sample,text\nnew,new.txt\none,one.txt\ntwo,two.txt\n")
    pipeline.run("run-local", *SUBMIT)
    assert take_ran(pipeline) == ["check new", "merge", "reverse new", "upper new"]
    assert pipeline.read("out/all.txt") == "Z\n" + ALL


@pytest.mark.slow
def test_submitting_again_takes_over_from_a_failed_job(pipeline):
    fail_second_sample(pipeline)
    pipeline.run("run-local", *SUBMIT)
    assert take_ran(pipeline) == ["check two", "merge"]
    pipeline.run("wait", "--all")
    assert pipeline.run("resume", "--failed").stdout == ""
    assert "batch 2 has taken over" in pipeline.run("resume", "2", code=2).stderr


def test_a_new_value_for_a_sweep_is_said_to_leave_the_names_as_they_are(jobfit):
    jobfit.run("run", "--sweep", "d=0,2", "-c", "test {d} != 0", code=1)
    assert "still show the old {d}" in jobfit.run("resume", "last", "--param", "d=5", "--wait").stderr
