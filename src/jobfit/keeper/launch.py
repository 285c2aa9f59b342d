"""Starts an attempt's command."""

import errno
import functools
import os
import signal
from collections.abc import Mapping, Sequence

from jobfit.formats.codec import TooNew, Undecodable
from jobfit.formats.contexts import CONTEXT, read_context
from jobfit.formats.orders import Order
from jobfit.keeper.tracing.tracer import Tracer
from jobfit.model.errors import CannotStart
from jobfit.system.context import ProcessContext, own_context, take_on
from jobfit.system.process_tree import MARKER

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_SHELL_OPTIONS = frozenset({"--norc", "-e", "-o", "pipefail", "-c"})
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# glibc makes two system calls for each signal that it is not told to reset, and one for the others.
_ALL_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


class OutOfProcesses(Exception):
    """The system allows no new process just now. That is no fault of the step's."""


def enter_directory(path: str) -> None:
    try:
        os.chdir(path)
    except OSError as error:
        raise CannotStart(f"cannot enter the working directory {path}: {error.strerror}") from None


def environment_of(order: Order) -> dict[str, str]:
    environment = {**order.environment, **order.variables, MARKER: order.record}
    if "PWD" in environment:
        environment["PWD"] = order.cwd
    if order.path_prefix:
        environment["PATH"] = ":".join([*order.path_prefix, environment.get("PATH", _DEFAULT_PATH)])
    return environment


class Launcher:
    """Starts one attempt's commands in their submitter's context."""

    def __init__(self, order: Order, tracer: Tracer | None = None) -> None:
        self._tracer = tracer
        self.environment = environment_of(order)
        self._context = order.context and _foreign_context(order.context)
        self.refused = ""
        """This names what the system did not allow of that context."""

    def spawn(
        self, argv: Sequence[str], streams: Mapping[int, int], fallback: Sequence[str] | None = None
    ) -> int:
        """Starts a command with the descriptors in `streams`, each under the number that is its key."""
        search_path = self.environment.get("PATH", _DEFAULT_PATH)
        program = _find_program(argv[0], search_path + f":{_DEFAULT_PATH}" * (argv[0] == "bash"))
        try:
            if program is None:
                raise FileNotFoundError(errno.ENOENT, "no such program on the job's PATH")
            way = self._fork if self._context else self._spawn
            start = functools.partial(way, program, _with_path_of_shell(program, argv), streams)
            return self._tracer.follow(start) if self._tracer else start()
        except OSError as error:
            if error.errno == errno.EAGAIN:
                raise OutOfProcesses from None
            if fallback:
                return self.spawn(fallback, streams)
            if error.errno == errno.ENOEXEC and program:  # execvp too gives a script with no #! line to sh.
                return self.spawn(["/bin/sh", program, *argv[1:]], streams)
            raise CannotStart(f"cannot run {argv[0]}: {error.strerror}") from None

    def _spawn(self, program: str, argv: Sequence[str], streams: Mapping[int, int]) -> int:
        return os.posix_spawn(
            program,
            list(argv),
            self.environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in streams.items()],
            setpgroup=0,  # so that a script's `kill 0` spares the keeper
            setsigdef=_ALL_SIGNALS,
        )

    def _fork(self, program: str, argv: Sequence[str], streams: Mapping[int, int]) -> int:
        """Starts a command in its submitter's context, which posix_spawn cannot."""
        reader, writer = os.pipe()
        with open(reader, "rb") as report:
            try:
                if not (pid := os.fork()):
                    self._become(program, argv, streams, writer)
            finally:
                os.close(writer)
            self.refused, _, number = report.read().decode().partition("\n")
        if number:
            os.waitpid(pid, 0)
            raise OSError(int(number), os.strerror(int(number)))
        return pid

    def _become(self, program: str, argv: Sequence[str], streams: Mapping[int, int], report: int) -> None:
        try:
            os.setpgid(0, 0)
            for target, source in streams.items():
                os.dup2(source, target)
                os.set_inheritable(target, True)
            for number in _IGNORED_BY_PYTHON:
                signal.signal(number, signal.SIG_DFL)
            if self._context:
                os.write(report, ", ".join(take_on(self._context)).encode())
            os.execve(program, list(argv), self.environment)
        except OSError as error:
            os.write(report, b"\n%d" % (error.errno or errno.EINVAL))
        finally:
            os._exit(127)


@functools.lru_cache(maxsize=16)
def _foreign_context(text: str) -> ProcessContext | None:
    """Reads the submitter's context, or returns None if a child of this process has it anyway."""
    try:
        context = read_context(text)
    except (Undecodable, TooNew) as error:
        raise CannotStart(f"its submitter's context cannot be read ({error})") from None
    return None if CONTEXT.dumps(context._replace(gpus=None)) == CONTEXT.dumps(own_context()) else context


def _with_path_of_shell(program: str, argv: Sequence[str]) -> Sequence[str]:
    """Spares the bash of a shell line its search of PATH for itself. Its `$0` stays the same."""
    is_line = argv[0] == "bash" and "-c" in argv[-2:-1] and _SHELL_OPTIONS.issuperset(argv[1:-1])
    return [program, *argv[1:], "bash"] if is_line else argv


def _find_program(name: str, search_path: str) -> str | None:
    if "/" in name:
        return name
    for folder in search_path.split(":"):
        path = f"{folder or '.'}/{name}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    return None
