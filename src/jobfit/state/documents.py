"""Plans, environments and jobs' own values as JSON. What many jobs share is stored once."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any

from jobfit.model.plan import EMPTY, JobSpec, Need, Plan, Step
from jobfit.state.store import Store

_encode = json.JSONEncoder(separators=(",", ":"), default=dict, check_circular=False).encode


def save_plan(store: Store, plan: Plan) -> int:
    return _save(store, plan_to_json(plan))


def load_plan(store: Store, plan_id: int) -> Plan:
    key = ("plan", plan_id)
    plan: Plan = store.recall(key) or store.remember(key, plan_from_json(_load(store, plan_id)))
    return plan


def save_environment(store: Store, environment: Mapping[str, str]) -> int:
    return _save(store, dict(sorted(environment.items())))


def load_environment(store: Store, environment_id: int) -> Mapping[str, str]:
    key = ("environment", environment_id)
    environment: Mapping[str, str] = store.recall(key) or store.remember(key, _load(store, environment_id))
    return environment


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
    return _encode(fields)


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


def _save(store: Store, document: Mapping[str, Any]) -> int:
    body = _encode(document)
    row = (zlib.crc32(body.encode()), body)
    known = store.value("SELECT id FROM documents WHERE checksum = ? AND body = ?", row)
    return int(
        known or store.execute("INSERT INTO documents (checksum, body) VALUES (?, ?)", row).lastrowid or 0
    )


def _load(store: Store, document_id: int) -> Any:
    return json.loads(store.value("SELECT body FROM documents WHERE id = ?", (document_id,)))
