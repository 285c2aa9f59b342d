"""`Executor(cache=True)`: a call that was made by an earlier run of the script is not made again."""

import pytest

from support.cli import PYTHON

SCRIPT = """
    import dataclasses, jobfit, helper

    @dataclasses.dataclass
    class Setting:
        depth: int
        tags: frozenset = frozenset("abcdef")

    SCALE = 10

    def fit(setting):
        with open("calls", "a") as file:
            file.write(f"{setting.depth} ")
        return {setting.depth: SCALE * setting.depth + helper.offset() + int(open("bias").read())}

    with jobfit.Executor(max_workers=1, cache=True) as pool:
        print(*pool.map(fit, [Setting(1), Setting(2)]))
"""


@pytest.fixture
def run(jobfit):
    """Runs the script with these replacements. Returns what it printed, and the calls that were made."""
    jobfit.write("helper.py", "def offset(): return 0\n")
    jobfit.write("bias", "0\n")
    seeds = iter(range(1, 100))

    def run_script(*replacements):
        text = SCRIPT
        for old, new in replacements:
            text = text.replace(old, new)
        jobfit.write("script.py", text)
        before = jobfit.read("calls") if (jobfit.dir / "calls").exists() else ""
        done = jobfit.run("script.py", program=PYTHON, env={"PYTHONHASHSEED": str(next(seeds))})
        return done.stdout.strip(), jobfit.read("calls").removeprefix(before).split()

    assert run_script() == ("{1: 10} {2: 20}", ["1", "2"])
    return run_script


@pytest.mark.slow
def test_only_new_calls_are_made_though_the_script_was_edited_elsewhere(run):
    assert run() == ("{1: 10} {2: 20}", [])
    moved = ("    SCALE", "    # A note.\n    SCALE")
    assert run(moved, ("[Setting(1)", "[Setting(3), Setting(1)")) == ("{3: 30} {1: 10} {2: 20}", ["3"])


@pytest.mark.slow
def test_a_call_is_made_again_when_what_it_uses_has_changed(run, jobfit):
    assert run(("SCALE = 10", "SCALE = 100"))[0] == "{1: 100} {2: 200}"
    assert run(("SCALE * setting", "SCALE + setting"))[0] == "{1: 11} {2: 12}"
    jobfit.write("helper.py", "def offset(): return 100\n")
    assert run()[0] == "{1: 110} {2: 120}"
    jobfit.write("bias", "1\n")
    assert run()[0] == "{1: 111} {2: 121}"


@pytest.mark.slow
def test_scripts_in_two_folders_do_not_share_their_neighbours_results(jobfit):
    for name in ("one", "two"):
        jobfit.write(f"{name}/helper.py", f"def name(): return {name!r}\n")
        jobfit.write(
            f"{name}/script.py",
            "import helper, jobfit\nprint(jobfit.Executor(cache=True).submit(helper.name).result())\n",
        )
        assert jobfit.run(f"{name}/script.py", program=PYTHON).stdout == f"{name}\n"


@pytest.mark.slow
def test_a_call_is_made_again_when_a_variable_that_it_names_has_changed(run, jobfit):
    from_variable = ("helper.offset()", "int(helper.os.environ['OFFSET'])")
    jobfit.write("helper.py", "import os\n")
    for offset in (1, 2):
        jobfit.env["OFFSET"] = str(offset)
        assert run(from_variable)[0] == f"{{1: {10 + offset}}} {{2: {20 + offset}}}"
