"""A step's signature: a hash of its command and values, by which the journal recognises the same step."""

import hashlib
import json

from jobfit.command.build import Command, build_command
from jobfit.command.placeholders import whole_key
from jobfit.command.plan_texts import placeholders_in
from jobfit.command.scope import Scope, look_up
from jobfit.freshness.journal import deleted_temp
from jobfit.model.secrets import checksum, is_secret, secrets_of


def signature(scope: Scope) -> str:
    """Hashes all that decides what a step does, but for the content of its files.

    A step that runs in OUT can read the workspaces there with no placeholder, so a second hash says which
    jobs those are. Journals of format 1 have only the first, so signatures are compared by their start.
    """
    command, step, before = neutral_command(scope), scope.step, scope.as_before or str
    streams = [path and before(path) for path in (command.stdin, command.stdout, command.stderr)]
    conda, venv, container = (path and before(path) for path in (step.conda, step.venv, step.container))
    parts = [command.display, sorted(command.env.items()), streams, (conda, venv, step.modules, container)]
    digest = _digest([*parts, *command.lists.values()])
    return f"{digest} {_digest(scope.job.list_of(scope.plan, ''))}" if scope.cwd == scope.plan.out else digest


def value_checksums(scope: Scope) -> dict[str, str]:
    """Returns a checksum of each parameter that a step uses, by which the one that changed can be named.

    Secrets are left out, since a short one could be found again from its checksum.
    """
    keys = (each.key for each in placeholders_in(scope.plan._replace(steps=(scope.step,))) if each.key)
    values = {key: look_up(scope, key) for key in map(whole_key, keys)}
    secrets, before = secrets_of(scope.plan, scope.job), scope.as_before or str
    return {
        key: "" if value is None else checksum(";".join(map(before, value.split(";"))))
        for key, value in values.items()
        if value not in secrets and not is_secret(key, value or "")
    }


def neutral_command(scope: Scope) -> Command:
    """Builds the step's command as it is in every attempt, whatever its grant and its job's id."""
    scope = scope._replace(job_id=0, threads=1, memory_bytes=0, deleted_in=deleted_temp)
    return build_command(scope, is_to_run=False)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
