"""`--call MODULE:FUNCTION`: a Python function as a job, under an interpreter that need not have jobfit."""

import json
import os
from functools import cache

from jobfit.command.scope import Scope, look_up
from jobfit.model.text import POSITION


def call_command(scope: Scope) -> tuple[list[str], str]:
    """Returns the arguments to execute, and the call as Python would show it."""
    plan, job = scope.plan, scope.job
    target = scope.step.run
    runner = [plan.python or "python3", "-c", runner_source(), target]
    if plan.calls:
        payload = json.dumps({"calls": plan.calls, "position": int(job.values.get(POSITION, 0))})
        shown = ", ".join(f"{key}={value!r}" for key, value in job.values.items() if key != POSITION)
        return [*runner, payload], f"{target}({shown})"
    values: dict[str, object] = {
        key: look_up(scope, key) for key in (*plan.values, *plan.references, *job.values)
    }
    if inputs := [*job.inputs, *plan.inputs]:
        values["inputs"] = inputs
    payload = json.dumps({"values": values, "columns": plan.columns})
    shown = ", ".join(f"{key}={value!r}" for key, value in values.items())
    return [*runner, payload], f"{target}({shown})"


@cache
def runner_source() -> str:
    with open(os.path.join(os.path.dirname(__file__), "call_runner.py"), encoding="utf-8") as file:
        return file.read()
