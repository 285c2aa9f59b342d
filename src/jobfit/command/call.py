"""`--call MODULE:FUNCTION`: a Python function as a job, under an interpreter that need not have jobfit."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache

from jobfit.command.scope import Scope, look_up
from jobfit.model.errors import InputError
from jobfit.protocol.request import Request

_CHECK_TIMEOUT_S = 60


def check_call(request: Request) -> str:
    """The interpreter to use. It is run once, to see that it works and can find the module."""
    target = request.call or ""
    if not re.fullmatch(r"(\w+(\.\w+)*|.+\.py):\w+(\.\w+)*", target):
        raise InputError(f"--call {target!r}: write MODULE:FUNCTION, like analysis:run or analysis.py:run.")
    name = os.path.expanduser(request.python or "python3")
    if request.conda or request.venv or request.modules or request.container:
        return os.path.abspath(name) if "/" in name else name  # only there can it be judged
    python = shutil.which(name) or (None if request.python else sys.executable)
    if not python:
        raise InputError(f"--python {name}: there is no such program.")
    python = os.path.abspath(python)
    env = {**os.environ, **dict(text.partition("=")[::2] for text in request.env)}
    try:
        reply = subprocess.run(
            [python, "-c", _runner(), target],
            cwd=request.cwd if os.path.isdir(request.cwd) else None,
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


def call_command(scope: Scope) -> tuple[list[str], str]:
    """The arguments to execute, and the call as Python would show it."""
    plan, job = scope.plan, scope.job
    values: dict[str, object] = {
        key: look_up(scope, key) for key in (*plan.values, *plan.references, *job.values)
    }
    if inputs := [*job.inputs, *plan.inputs]:
        values["inputs"] = inputs
    order = json.dumps({"values": values, "optional": plan.columns})
    arguments = ", ".join(f"{key}={value!r}" for key, value in values.items())
    return [
        plan.python or "python3",
        "-c",
        _runner(),
        scope.step.run,
        order,
    ], f"{scope.step.run}({arguments})"


@cache
def _runner() -> str:
    with open(os.path.join(os.path.dirname(__file__), "call_runner.py"), encoding="utf-8") as file:
        return file.read()
