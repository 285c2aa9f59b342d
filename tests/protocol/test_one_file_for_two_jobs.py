"""Two jobs of a batch that would overwrite one file are refused, however the batch was made."""

import pytest

SWEEP = ("--sweep", "n=1..3")


@pytest.fixture(autouse=True)
def _lists(jobfit):
    jobfit.write("s.csv", "sample,n\na,1\nb,1\n")
    jobfit.write("lines", "1\n2\n")
    jobfit.write("commands", "echo 1 > a\necho 2 > b\necho 3 >'./a'\n")
    jobfit.write("steps.toml", '[[step]]\nrun = "echo {n} > own"\n[[step]]\nrun = "cat own > ../all"\n')
    jobfit.write("stages.toml", '[[stage]]\nname = "s"\nper = ["n"]\nrun = "echo {n} > {to}/all"\n')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*SWEEP, "-c", "echo {n} > out_{m}.txt"), "{m} has no value"),
        ((*SWEEP, "-c", "echo {n} > out"), "work/out'"),
        ((*SWEEP, "-c", "echo {n} > out{n} 2> errors"), "work/errors'"),
        ((*SWEEP, "-s", "m=1,2", "-c", "echo {n} {m} &> out{n}"), "work/out1'"),
        ((*SWEEP, "-c", "cd sub && echo {n} > out"), "work/sub/out'"),
        ((*SWEEP, "-c", "cd {n} && echo > ~/out"), "home/out'"),
        (("--samples", "s.csv", "-c", "echo {sample} > {n}.txt"), "row 2 ('a') and s.csv, row 3"),
        (("--lines", "lines", "-c", "echo {line} > out"), "work/out'"),
        (("--files", "*.toml", "-c", "wc {file} > out"), "work/out'"),
        (("--commands", "commands"), "line 3"),
        ((*SWEEP, "--protocol", "steps.toml", "--out", "o"), "o/all'"),
        ((*SWEEP, "--protocol", "stages.toml", "--param", "to=/data"), "'/data/all'"),
        ((*SWEEP, "--", "bash", "-ec", "echo {n} > out"), "work/out'"),
        ((*SWEEP, "-c", "echo {n} > scratch; sort scratch > out{n}"), "work/scratch'"),
        ((*SWEEP, "-j", 1, "-c", "echo {n} > scratch; sort scratch > out"), "work/out'"),
    ],
)
def test_jobs_that_write_one_file_are_refused(jobfit, arguments, message):
    said = jobfit.run("submit", *arguments, code=2).stderr
    assert "would both write" in said and message in said
    assert not jobfit.jobs()


@pytest.mark.parametrize(
    "line",
    [
        "echo > out{n}",
        "echo {n} > {Job}.txt",
        "echo {n} >> out",
        "echo {n} >| out",
        "echo {n} > /dev/null 2> /dev/stderr",
        "echo {n} > out.$$",
        "echo {n} > >(cat)",
        "(flock 9; echo {n} >> out) 9> lock",
        "mkdir {n}; cd {n}; echo > out",
        'cd "$(mktemp -d -p .)" && echo {n} > out',
        "[[ {n} > 0 ]] && echo '{n} > out'",
    ],
)
def test_jobs_that_spoil_nothing_are_accepted(jobfit, line):
    assert jobfit.submit("--no-worker", *SWEEP, "-c", line) == [1, 2, 3]


def test_jobs_that_run_one_at_a_time_may_share_a_scratch_file(jobfit):
    jobfit.run("run-local", *SWEEP, "-j", 1, "-c", "echo {n} > scratch; sort scratch > out{n}")
    assert [jobfit.read(f"out{n}") for n in (1, 2, 3)] == ["1\n", "2\n", "3\n"]
