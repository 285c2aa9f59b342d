"""A plan, and a job's own values, as JSON."""

from typing import Any

from jobfit.formats.codec import Format, Undecodable, from_json, to_json
from jobfit.model.plan import EMPTY, JobSpec, Plan, Step

PLAN = Format("plan", Plan)


def plan_to_json(plan: Plan) -> dict[str, Any]:
    """Returns a plan as it is hashed into the key of a child submission. No release may change this form."""
    fields = PLAN.to_fields(plan._replace(script_folders=(), sources=EMPTY, again=""))
    del fields["version"]
    return {**fields, "steps": [{**step, "need": step.get("need", {})} for step in fields["steps"]]}


def encode_spec(spec: JobSpec, stored_name: str) -> str:
    """Writes a job's own values as the codec would, but faster. They have the version of their plan."""
    fields: dict[str, Any] = {}
    if spec.values:
        fields["values"] = spec.values
    if spec.inputs:
        fields["inputs"] = spec.inputs
    if spec.workspace:
        fields["workspace"] = spec.workspace
    if spec.step:
        fields["run"], fields["kind"] = spec.step.run, spec.step.kind
    if spec.lists:
        fields["lists"] = spec.lists
    if spec.keeps:
        fields["keeps"] = spec.keeps
    if spec.reasons:
        fields["reasons"] = spec.reasons
    if spec.name != stored_name:
        fields["name"] = spec.name
    return to_json(fields)


def decode_spec(text: str, stored_name: str, plan: Plan) -> JobSpec:
    fields = from_json(text)
    try:
        step = None
        if "run" in fields:  # This is several times quicker than `_replace`.
            step_name, _, form, _, *rest = plan.steps[0]
            step = Step._make((step_name, fields["kind"], form, fields["run"], *rest))
        name, values = fields.get("name", stored_name), fields.get("values", EMPTY)
        inputs, keeps = tuple(fields.get("inputs", ())), tuple(fields.get("keeps", ()))
        lists, reasons = fields.get("lists", EMPTY), tuple(fields.get("reasons", ()))
        return JobSpec(name, values, inputs, fields.get("workspace"), step, lists, keeps, reasons)
    except (LookupError, TypeError, AttributeError) as error:
        raise Undecodable(repr(error)) from None
