"""`--call MODULE:FUNCTION`: a Python function as a job, under an interpreter that need not have jobfit."""

import json
import os
from functools import cache

from jobfit.command.scope import Scope, look_up
from jobfit.model.plan import JobSpec, Plan
from jobfit.model.text import HIDDEN_VALUES, POSITION, RESUMED

_MODULES = ("call_runner", "pickled.repeat", "pickled.set_up", "pickled.maker", "pickled.server")
# This makes modules of the texts among its arguments. It leaves `__main__` empty, for the user's script.
_START = f"""\
def start(sys):
    del globals()["start"]
    sys.path[:] = filter(None, sys.path)
    for name, text in zip({_MODULES}, sys.argv[1:]):
        module = sys.modules["jobfit.command." + name] = type(sys)("jobfit.command." + name)
        exec(compile(text, "<jobfit>", "exec"), vars(module))
    module.main()
start(__import__("sys"))"""


def call_command(scope: Scope) -> tuple[list[str], str]:
    """Returns the arguments to execute, and the call as Python would show it."""
    plan, job = scope.plan, scope.job
    python, target = plan.python or "python3", scope.step.run
    if plan.calls:
        payload = (
            f"{job.values.get(POSITION, 0)} {'resumed' if RESUMED in job.values else 'new'} {plan.calls}"
        )
        shown = ", ".join(f"{key}={value!r}" for key, value in job.values.items() if key not in HIDDEN_VALUES)
        return [python, "-c", _START, *map(runner_source, _MODULES), payload], f"{target}({shown})"
    values: dict[str, object] = {
        key: look_up(scope, key) for key in (*plan.values, *plan.references, *job.values)
    }
    if inputs := [*job.inputs, *plan.inputs]:
        values["inputs"] = inputs
    payload = json.dumps({"values": values, "columns": plan.columns})
    shown = ", ".join(f"{key}={value!r}" for key, value in values.items())
    return [python, "-c", runner_source(), target, payload], f"{target}({shown})"


def warm_name(plan: Plan, job: JobSpec) -> str | None:
    """Returns what the calls that may share a warm process have in common, or None for one that starts cold.

    An executor begins the names of its files with that of their set-up. A container's Python is not the
    keeper's child, and so could not tell it of a call's end.
    """
    set_up, dash, _ = os.path.basename(plan.calls or "").partition("-")
    return set_up + job.values.get(RESUMED, "") if dash and not plan.steps[0].container else None


@cache
def runner_source(name: str = "call_runner") -> str:
    with open(
        os.path.join(os.path.dirname(__file__), f"{name.replace('.', '/')}.py"), encoding="utf-8"
    ) as file:
        return file.read()
