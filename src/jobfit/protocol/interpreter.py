"""Finds the interpreter for `--call`, and checks at submit that it can find the module."""

import os
import re
import subprocess
import sys

from jobfit.command.call import runner_source
from jobfit.command.paths import expand_home
from jobfit.model.errors import InputError
from jobfit.protocol.request import Request
from jobfit.system.caller import Caller

_CHECK_TIMEOUT_S = 60


def find_interpreter(request: Request, caller: Caller) -> str:
    target = request.call or ""
    if not request.calls and not re.fullmatch(r"(\w+(\.\w+)*|.+\.py):\w+(\.\w+)*", target):
        raise InputError(f"--call {target!r}: write MODULE:FUNCTION, like analysis:run or analysis.py:run.")
    name = expand_home(request.python or "python3", caller.path("."), caller.environment.get("HOME"))
    if request.conda or request.venv or request.modules or request.container:
        return caller.path(name) if "/" in name else name  # only there can it be judged
    python = caller.which(name) or (None if request.python else sys.executable)
    if not python:
        raise InputError(f"--python {name}: there is no such program.")
    if request.calls:
        return python
    env = {**caller.environment, **dict(text.partition("=")[::2] for text in request.env)}
    try:
        reply = subprocess.run(
            [python, "-c", runner_source(), target],
            cwd=request.cwd if os.path.isdir(request.cwd) else caller.directory,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_CHECK_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no answer in {_CHECK_TIMEOUT_S} s"
        raise InputError(f"--python {python} does not run: {cause}.") from None
    answer = reply.stdout.split()[-1:]
    if answer not in (["module-found"], ["module-missing"]):
        said = "".join(f" It said: {line}" for line in reply.stderr.strip().splitlines()[-1:])
        raise InputError(f"--python {python} is not a working Python 3.7 or later.{said}")
    if answer == ["module-missing"] and request.check_files:
        module = target.rpartition(":")[0]
        raise InputError(f"--call {target}: {python} cannot find {module} from {request.cwd}.")
    return python
