"""Completion, by pressing Tab in the real shells."""

import pytest

from support.tools import ROOT

FILES = {"bash": "jobfit.bash", "zsh": "_jobfit_completion", "fish": "jobfit.fish"}
ZSH = "autoload compinit; compinit -u -D"
SHELLS = {
    "bash": (("bash", "--norc"), "source <(jobfit completions bash)"),
    "zsh": (("zsh", "-f"), f"{ZSH}; source <(jobfit completions zsh)"),
    "zsh-from-fpath": (("zsh", "-f"), f"fpath+='{ROOT}/completions'; {ZSH}"),
    "fish": (("fish", "--no-config"), "set fish_autosuggestion_enabled 0; jobfit completions fish | source"),
}
COMPLETED = {
    "resum": "resume",
    "resul": "results",
    "wait la": "wait last",
    "unpause --ev": "unpause --everything",
    "submit --max-r": "submit --max-running",
    "status --state fa": "status --state failed",
    "resume ": "resume 1",
    "release ": "release 2",
    "submit --cluster bi": "submit --cluster big-iron",
    "submit --samples she": "submit --samples sheet.csv",
    "resume 1 --from ": "resume 1 --from false",
    "submit -- wc -l she": "submit -- wc -l sheet.csv",
    "logs 1 --step ": "logs 1 --step false",
    "protocol co": "protocol convert",
}


@pytest.mark.parametrize("shell", FILES)
def test_the_files_are_up_to_date(jobfit, shell):
    made = jobfit.run("completions", shell).stdout
    assert (ROOT / "completions" / FILES[shell]).read_text() == made, f"run: jobfit completions {shell}"


@pytest.mark.slow
@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes(jobfit, terminal, name):
    jobfit.configure('[clusters.big-iron]\nscheduler = "slurm"')
    jobfit.write("sheet.csv", "")
    jobfit.run("run-local", "--name", "$(touch owned):`touch owned`", "--", "false", code=1)
    jobfit.submit("--hold", "--", "true")
    shell, setup = SHELLS[name]
    window = terminal(160, shell=shell)
    window.type(f"{setup}; printf 'set%s\\n' up", "Enter")
    window.shows("setup")
    for typed, completed in COMPLETED.items():
        window.type(f"jobfit {typed}", "Tab")
        window.shows(f"jobfit {completed}")
        window.press("C-u", "C-l")
        window.shows("jobfit ", wanted=False)
    assert not (jobfit.dir / "owned").exists()


def offered(jobfit, line):
    asked = {"COMP_WORDS": f"jobfit {line}", "COMP_CWORD": str(line.count(" ") + 1)}
    lines = jobfit.run(env={"_JOBFIT_COMPLETE": "bash_complete", **asked}).stdout.split()
    return [each.removeprefix("plain,") for each in lines]


def test_completing_creates_no_state(jobfit):
    assert offered(jobfit, "kill ") == []
    assert not jobfit.state.exists()


def test_a_name_that_the_shell_would_expand_is_not_offered(jobfit):
    for name in ("align", "$(id)", "*"):
        jobfit.submit("--no-worker", "--name", name, "--", "true")
    assert offered(jobfit, "kill --name ") == ["align"]
    assert offered(jobfit, "kill --batch ") == ["3", "2", "1"]
    assert offered(jobfit, "kill 1,2") == ["1,2"]
