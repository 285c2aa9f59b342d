"""Lists the texts of a plan that may hold placeholders: commands, variables, paths and tests for skipping."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jobfit.command.placeholders import Placeholder
from jobfit.command.template import CommandText, placeholders_of
from jobfit.model.plan import Plan, Step


class PlanText(NamedTuple):
    step_index: int
    where: str
    source: CommandText
    strict: bool
    """Whether an unknown name is a mistake here, and not something to pass on."""


def texts_of(plan: Plan, steps: Iterable[Step]) -> Iterator[PlanText]:
    for index, step in enumerate(steps):
        if step.literal:
            return
        strict = step.form in ("protocol", "bioqueue")
        where = f"{'gather' if plan.is_gather else 'step'} {index + 1} ({step.name})" if strict else ""
        if plan.stage:
            where = f"stage {plan.stage}" + f", {where}" * (len(plan.steps) > 1)
        if step.form != "call":
            yield PlanText(index, where, step.argv or step.run, strict)
        for text in (*step.env.values(), *step.temp, *step.modules, step.conda, step.venv, step.container):
            if text and "{" in text:
                yield PlanText(index, where, (text,), True)
    yield from (PlanText(0, f"--env {name}", (text,), False) for name, text in plan.env.items())
    for option in ("stdin", "stdout", "stderr", "skip_if_exists"):
        if path := getattr(plan, option):
            yield PlanText(0, "--" + option.replace("_", "-"), (path,), True)
    if plan.skip_if:
        yield PlanText(0, "--skip-if", plan.skip_if, False)


def placeholders_in(plan: Plan) -> list[Placeholder]:
    """Lists every placeholder that a job could meet, those inside defaults included."""
    return [
        placeholder for text in texts_of(plan, plan.steps) for placeholder in placeholders_of(text.source)
    ]
