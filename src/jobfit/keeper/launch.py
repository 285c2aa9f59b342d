"""Starts an attempt's command."""

import errno
import os
import signal
from collections.abc import Mapping, Sequence

from jobfit.formats.orders import Order
from jobfit.system.process_tree import MARKER

_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class CannotStart(Exception):
    """The message is shown to the user as it is."""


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


def spawn(
    argv: Sequence[str],
    environment: Mapping[str, str],
    streams: Sequence[int],
    fallback: Sequence[str] | None = None,
) -> int:
    search_path = environment.get("PATH", _DEFAULT_PATH)
    program = _find_program(argv[0], search_path + f":{_DEFAULT_PATH}" * (argv[0] == "bash"))
    try:
        if program is None:
            raise FileNotFoundError(errno.ENOENT, "no such program on the job's PATH")
        return os.posix_spawn(
            program,
            list(argv),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(streams)],
            setpgroup=0,  # so that a script's `kill 0` spares the keeper
            setsigdef=_IGNORED_BY_PYTHON,
        )
    except OSError as error:
        if error.errno == errno.EAGAIN:
            raise OutOfProcesses from None
        if fallback:
            return spawn(fallback, environment, streams)
        if error.errno == errno.ENOEXEC and program:  # a script with no #! line, which execvp gives to sh too
            return spawn(["/bin/sh", program, *argv[1:]], environment, streams)
        raise CannotStart(f"cannot run {argv[0]}: {error.strerror}") from None


def _find_program(name: str, search_path: str) -> str | None:
    if "/" in name:
        return name
    for folder in search_path.split(":"):
        path = f"{folder or '.'}/{name}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    return None
