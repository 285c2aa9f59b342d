import shlex
import subprocess

import pytest

from support.cli import until
from support.tools import require


class Terminal:
    """A real terminal: a tmux server of the test's own, with one shell in it."""

    def __init__(self, jobfit, name, shell, columns, rows, env):
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", f"{name}.tmux"]
        self._options = {"cwd": jobfit.base, "env": {**jobfit.env, "LC_ALL": "C.UTF-8", "SHELL": "/bin/sh"}}
        self._runs = 0
        variables = [f"{key}={value}" for key, value in {"PS1": "$ ", **env}.items()]
        size = ("-x", str(columns), "-y", str(rows))
        self._ask("new-session", "-d", *size, "-c", str(jobfit.dir), shlex.join(["env", *variables, *shell]))

    def type(self, text, *keys):
        self._ask("send-keys", "-l", "--", text)
        self.press(*keys)

    def press(self, *keys):
        if keys:
            self._ask("send-keys", *keys)

    def screen(self, *flags):
        return self._ask("capture-pane", "-p", *flags).rstrip()

    def shows(self, text, wanted=True):
        try:
            until(lambda: (text in self.screen()) == wanted)
        except AssertionError:
            pytest.fail(f"{text!r} {'is not' if wanted else 'is still'} on the screen:\n{self.screen()}")
        return self.screen()

    def start(self, line):
        self._runs += 1
        self.type(f"printf '\\033[H\\033[2J'; {line}; echo exit $? of 'run' {self._runs}", "Enter")

    def finish(self, code=0, *flags):
        """What the command left on the screen, with wrapped lines joined."""
        self.shows(f" of run {self._runs}\n")
        output, _, ending = self.screen("-J", *flags).rpartition("exit ")
        assert ending.split()[0] == str(code), output
        return output

    def run(self, line, *flags):
        self.start(line)
        return self.finish(0, *flags)

    def fact(self, name):
        return self._ask("display-message", "-p", f"#{{{name}}}").strip()

    def close(self):
        self._ask("kill-server")

    def _ask(self, *args):
        return subprocess.check_output([*self._tmux, *args], encoding="utf-8", **self._options)


@pytest.fixture
def terminal(jobfit):
    opened = []

    def open_terminal(columns=80, rows=50, shell=("bash", "--norc"), **env):
        require("tmux", shell[0])
        opened.append(Terminal(jobfit, len(opened), shell, columns, rows, env))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.close()


@pytest.fixture
def pipeline(jobfit):
    """A finished batch of six samples. Three failed at the second step, for two causes."""
    jobfit.configure(slots=3)
    jobfit.write(
        "steps.toml",
        """
        inputs = ["reads"]
        [[step]]
        name = "count"
        run = "wc -c {InputFile} > size"
        [[step]]
        name = "check"
        run = '''
        case {sample} in
        s2|s5) echo "{sample}/size is truncated at byte $RANDOM" >&2; exit 1;;
        s3) echo "no licence left" >&2; exit 1;;
        esac'''
        [[gather]]
        name = "merge"
        run = "cat {Each:size} > sizes"
        """,
    )
    for number in range(1, 7):
        jobfit.write(f"{number}.fq", "x" * 1000 * number)
    jobfit.write("samples.csv", "sample,reads\n" + "".join(f"s{n},{n}.fq\n" for n in range(1, 7)))
    jobfit.run("run-local", "--protocol", "steps.toml", "--samples", "samples.csv", "--out", "out", code=1)
