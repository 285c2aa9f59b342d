"""At 80 columns, no screen wraps, and none hides what differs."""

import re
import subprocess

import pytest

NAMES = [
    f"2026_cohort_B_whole_genome_patient{n:02}_replicate_1_novaseq_lane_{n % 2}_trimmed" for n in range(12)
]


@pytest.mark.slow
def test_long_names_keep_the_part_that_differs(jobfit, terminal):
    jobfit.write("s.csv", "\n".join(["sample", *NAMES]))
    jobfit.run(
        "run", "--samples", "s.csv", "-c", "echo 1 > $JOBFIT_RESULT; [[ {sample} != *0[12]_rep* ]]", code=1
    )
    shell = terminal(columns=80, rows=60)
    for command in ("status --all", "results last", "status", "usage"):
        shown = shell.run(f"jobfit {command}")
        assert max(map(len, shown.splitlines())) <= 80, shown
        wanted = {"status": (1, 2), "usage": ()}.get(command, range(12))
        assert all(f"patient{n:02}" in shown for n in wanted), shown


def test_a_name_that_says_nothing_gives_way_to_the_command(jobfit):
    jobfit.submit("--hold", "python", "train.py", "--depth", 3)
    assert "python train.py --depth 3" in jobfit.run("status", "--all").stdout


def test_a_long_command_can_be_pasted(jobfit, terminal):
    words = [f"word{n}" for n in range(20)] + ["two  words and it's more than that, by far", "#x", "end"]
    jobfit.run("run", "printf", "[%s]", *words)
    shown = terminal(columns=80, rows=60).run("jobfit status 1")
    command = re.search(r"  \$ ((?:.*\\\n)+.*)", shown)[1]
    assert max(map(len, command.splitlines())) <= 80
    assert (
        subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
        == jobfit.run("logs", 1).stdout
    )


@pytest.mark.slow
def test_a_failure_that_was_replaced_is_not_counted(jobfit):
    for line, code in (("false", 1), ("true", 0)):
        jobfit.write("p.toml", f"[[step]]\nrun = '{line}'")
        jobfit.run("run", "--protocol", "p.toml", "--out", "out", code=code)
    assert jobfit.run("status").stdout.splitlines()[0].split() == ["Jobs", "1", "done;", "1", "replaced"]
    assert jobfit.counts() == {"done": 1, "failed": 1}
