"""Keeps secrets out of the names that jobs take from their values, since anyone may list their folders."""

import os
from collections.abc import Mapping

from jobfit.command.paths import folder_name
from jobfit.model.secrets import as_name, secrets_in, telling_words


def without_secrets(name: str, values: Mapping[str, str], parent: str | None) -> str:
    """A job whose workspace is in `parent` already keeps its name, and with that its results."""
    if "@" not in name and "=" not in name and not any(map(telling_words, values)):
        return name  # This is asked for each of a million jobs.
    if parent and os.path.isdir(f"{parent}/{folder_name(name)}"):
        return name
    return as_name(name, secrets_in(values))
