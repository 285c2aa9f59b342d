"""Runs a scheduler's programs, none of which can be trusted to return."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from jobfit.model.plan import EMPTY
from jobfit.model.units import format_duration
from jobfit.schedulers.arrays import NoAnswer
from jobfit.settings.clusters import ClusterSettings
from jobfit.system.context import set_limits

_MAX_WORDS_CHARS = 1000


class CannotRun(NoAnswer):
    """The program never started, so the scheduler heard nothing."""


class Reply(NamedTuple):
    program: str
    code: int
    stdout: str
    stderr: str

    @property
    def words(self) -> str:
        """Returns what the program had to say, as one printable line."""
        said = one_line(f"{self.stderr}\n{self.stdout}")[:_MAX_WORDS_CHARS]
        if not said:
            return f"{self.program} said nothing and exited with {self.code}"
        return said if said.startswith(self.program) else f"{self.program}: {said}"

    def checked(self) -> str:
        """Returns the output of a program that succeeded."""
        if self.code:
            raise NoAnswer(self.words)
        return self.stdout


def one_line(text: str) -> str:
    return "".join(letter for letter in " ".join(text.split()) if letter.isprintable())


class Runner:
    def __init__(
        self,
        settings: ClusterSettings,
        environment: Mapping[str, str],
        limits: Mapping[str, Sequence[int]] = EMPTY,
    ) -> None:
        self._prepare = functools.partial(set_limits, limits) if limits else None
        self._settings = settings
        self._environment = environment

    def __call__(self, program: str, *arguments: str, cwd: str = "/", stdin: str = os.devnull) -> Reply:
        argv = [*self._settings.commands.get(program, (program,)), *arguments]
        timeout_s = self._settings.command_timeout_s
        # Files, not pipes: PBS's qsub leaves a daemon behind that would hold a pipe open.
        with contextlib.ExitStack() as files:
            try:
                stdout, stderr = (files.enter_context(tempfile.TemporaryFile()) for _ in range(2))
                process = subprocess.Popen(
                    argv,
                    stdin=files.enter_context(open(stdin, "rb")),
                    stdout=stdout,
                    stderr=stderr,
                    cwd=cwd,
                    env=self._environment,
                    start_new_session=True,
                    preexec_fn=self._prepare,
                )
            except OSError as error:
                raise CannotRun(f"cannot run {argv[0]}: {error.strerror}.") from None
            try:
                process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                said = one_line(_text(stderr))[-_MAX_WORDS_CHARS:]
                silence = f"{program} gave no answer in {format_duration(timeout_s)}"
                raise NoAnswer(f"{silence}: {said}" if said else silence) from None
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            if process.returncode < 0:
                raise NoAnswer(f"{program} was ended by signal {-process.returncode}")
            return Reply(program, process.returncode, _text(stdout), _text(stderr))


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
