"""Names jobs after their values: by a `--name` with placeholders, and never with a secret."""

import os
from collections.abc import Mapping

from jobfit.command.paths import folder_name
from jobfit.command.placeholders import whole_key
from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.plan import JobSpec, Plan
from jobfit.model.secrets import as_name, secrets_in, telling_words


def without_secrets(name: str, values: Mapping[str, str], parent: str | None) -> str:
    """Takes the values' secrets out of a job's name, since anyone may list its folder. A job whose workspace
    is in `parent` already keeps its name, and with that its results.
    """
    if "@" not in name and "=" not in name and not any(map(telling_words, values)):
        return name  # This is asked for each of a million jobs.
    if parent and os.path.isdir(f"{parent}/{folder_name(name)}"):
        return name
    return as_name(name, secrets_in(values))


class NamePattern:
    def __init__(self, text: str) -> None:
        from jobfit.command.template import placeholders_of  # A plain submit is spared the lexer.

        self.text = text
        self.placeholders = placeholders_of((text,))
        self.keys = {whole_key(placeholder.key or "") for placeholder in self.placeholders}

    def applies_to(self, plan: Plan, swept: list[str]) -> bool:
        """Tells whether the name has placeholders. With no sheet, braces that nothing fills are only text."""
        return bool(self.placeholders and plan.steps and (plan.columns or self.keys & {*plan.values, *swept}))

    def name(self, plan: Plan, job: JobSpec, point: dict[str, str]) -> str:
        """Fills in the pattern. Each swept value that it does not name is appended as usual."""
        from jobfit.command.scope import Scope, look_up
        from jobfit.command.template import fill, parse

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
