"""Needs and kinds that hold placeholders, such as `--mem '{batch} * 100M'`, filled in for one job."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from jobfit.model.errors import InputError
from jobfit.model.placement import parse_typed_gpus
from jobfit.model.plan import EMPTY, Amount, JobSpec, Plan, Step
from jobfit.model.secrets import as_name, secrets_of
from jobfit.model.units import parse_count, parse_cpus, parse_duration

if TYPE_CHECKING:
    from jobfit.command.scope import Scope


def read_amount(text: str) -> Amount:
    """Reads a size or a formula. The formulas' module is loaded only when one is declared."""
    from jobfit.model.formula import parse_amount

    return parse_amount(text)


_PARSERS: Mapping[str, Callable[[str], Any]] = {
    "cpus": parse_cpus,
    "mem": read_amount,
    "disk": read_amount,
    "gpus": parse_typed_gpus,
    "time_s": parse_duration,
    "nodes": parse_count,
    "tasks": parse_count,
}


def steps_of(plan: Plan, job: JobSpec) -> tuple[Step, ...]:
    """Returns the job's steps, with its own needs. Raises InputError if a value makes no need."""
    steps = job.steps(plan)
    for step in steps:
        if step.need.templates or step.kind_template:
            from jobfit.command.scope import Scope

            return tuple(_filled_in(step, Scope(plan, job, 0, 0)) for step in steps)
    return steps


def _filled_in(step: Step, scope: Scope) -> Step:
    declared, resources = {}, dict(step.need.resources)
    for field, text in step.need.templates.items():
        try:
            value = _PARSERS.get(field, parse_count)(_fill(scope, text))
            if not value and field in ("mem", "time_s", "nodes", "tasks"):
                raise InputError("it comes to 0.")
        except InputError as error:
            raise InputError(f"{field.removesuffix('_s')} = {text!r}: {error}") from None
        if field == "gpus":
            declared.update(value)
        elif field in _PARSERS:
            declared[field] = value
        else:
            resources[field.removeprefix("use.")] = value
    kind = step.kind
    if step.kind_template:
        kind = as_name(_fill(scope, step.kind_template), secrets_of(scope.plan, scope.job))
    return step._replace(need=step.need._replace(**declared, resources=resources, templates=EMPTY), kind=kind)


def _fill(scope: Scope, text: str) -> str:
    from jobfit.command.scope import look_up

    def value(found: re.Match[str]) -> str:
        if (own := look_up(scope, found[1]) or found[2]) is None:
            raise InputError(f"{{{found[1]}}} has no value. Give it with --param, --sweep or a column.")
        return own

    return re.sub(r"\{(\w[\w .-]*)(?:\|\|([^{}]*))?\}", value, text)


def keys_in_needs(plan: Plan) -> set[str]:
    texts = (
        text for step in plan.steps for text in (*step.need.templates.values(), step.kind_template or "")
    )
    return {part.partition("}")[0].partition("|")[0] for text in texts for part in text.split("{")[1:]}
