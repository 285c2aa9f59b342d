"""A plan, and a job's own values, as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from jobfit.formats.codec import to_json
from jobfit.model.plan import EMPTY, JobSpec, Need, Plan, Step


def plan_to_json(plan: Plan) -> dict[str, Any]:
    steps = [{**_without_defaults(step), "need": _without_defaults(step.need)} for step in plan.steps]
    return {**_without_defaults(plan), "steps": steps}


def plan_from_json(fields: Mapping[str, Any]) -> Plan:
    steps = tuple(Step(**{**_with_tuples(step), "need": Need(**step["need"])}) for step in fields["steps"])
    return Plan(**{**_with_tuples(fields), "steps": steps})


def encode_spec(spec: JobSpec, stored_name: str) -> str:
    fields: dict[str, Any] = {}
    if spec.values:
        fields["values"] = spec.values
    if spec.inputs:
        fields["inputs"] = spec.inputs
    if spec.workspace:
        fields["workspace"] = spec.workspace
    if spec.step:
        fields["run"], fields["kind"] = spec.step.run, spec.step.kind
    if spec.name != stored_name:
        fields["name"] = spec.name
    return to_json(fields)


def decode_spec(text: str, stored_name: str, plan: Plan) -> JobSpec:
    fields = json.loads(text)
    step = plan.steps[0]._replace(run=fields["run"], kind=fields["kind"]) if "run" in fields else None
    name, values = fields.get("name", stored_name), fields.get("values", EMPTY)
    return JobSpec(name, values, tuple(fields.get("inputs", ())), fields.get("workspace"), step)


def _without_defaults(value: Plan | Step | Need) -> dict[str, Any]:
    defaults = value._field_defaults
    return {
        name: item for name, item in value._asdict().items() if name not in defaults or item != defaults[name]
    }


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
