"""`--name` with placeholders, which names each job after its own values."""

from __future__ import annotations

from jobfit.command.placeholders import whole_key
from jobfit.command.scope import Scope, look_up
from jobfit.command.template import fill, parse, placeholders_of
from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.plan import JobSpec, Plan


class NamePattern:
    def __init__(self, text: str) -> None:
        self.text = text
        self.placeholders = placeholders_of((text,))
        self.keys = {whole_key(placeholder.key or "") for placeholder in self.placeholders}

    def applies_to(self, plan: Plan, swept: list[str]) -> bool:
        """Braces are only text if there is no sheet and nothing else gives them a value."""
        return bool(self.placeholders and plan.steps and (plan.columns or self.keys & {*plan.values, *swept}))

    def name(self, plan: Plan, job: JobSpec, point: dict[str, str]) -> str:
        """Fills in the pattern. Each swept value that it does not name is appended as usual."""
        scope = Scope(plan, job, 0, 0, outputs=None)
        for slot in parse((self.text,)).syntax.slots:
            text, name, _, default = slot.placeholder
            key = slot.placeholder.key
            has_value = (
                name == "JobName" if key is None else default is not None or look_up(scope, key) is not None
            )
            if not has_value and not slot.escaped:
                hint = did_you_mean(name, [*job.values, *plan.values])
                raise InputError(f"--name: {text} is not a column, a sweep or a parameter.{hint}")
        if not (name := fill(scope, self.text)):
            raise InputError(f"--name {self.text} is empty for this job.")
        return name + "".join(f"__{key}_{value}" for key, value in point.items() if key not in self.keys)
