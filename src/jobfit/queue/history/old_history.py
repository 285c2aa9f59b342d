"""Takes the users' words out of history that may still hold them: that of format 2, and imported files."""

import re

from jobfit.command.kinds import without_values
from jobfit.command.values import as_learned
from jobfit.model.runs import Run
from jobfit.model.secrets import secrets_in


def without_words(kind: str, run: Run) -> tuple[str, Run]:
    """Returns the kind and the run as the same command gives them today. Doing it twice changes nothing."""
    if run.values is not None:
        own = re.sub(r"\(.*\)", "", kind)  # The flags of a line that a shell was given have no values.
        program = kind.partition(" ")[0]
        known = secrets_in({}, (f"{program} -{key}{value}" for key, value in run.values.items()))
        run = run._replace(values=as_learned(run.values, re.findall(r"(?<= )-[\w@-]+", own), known))
    return without_values(kind), run
