"""Finds the files that a step names in other jobs' workspaces, and that those jobs never made.

Only the job that names such a file knows its exact path, so it is noticed when that job is about to start.
The job that should have made it then fails, and its journal says what it lacks. A later submission that still
names the file runs that job again. One that does not, since the name was a mistake, keeps its results.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from jobfit.command.plan_texts import placeholders_in
from jobfit.command.scope import NotMade, Scope, resolve
from jobfit.formats.codec import TooNew
from jobfit.freshness import journal as journals
from jobfit.freshness.check import steps_that_name
from jobfit.model.errors import InputError


class Unmade(NamedTuple):
    workspace: str
    path: str
    noted_for: float | None
    """When the batch was submitted that first missed it, if one has."""


def unmade_files(scope: Scope) -> list[Unmade]:
    """Returns the first such file of each workspace, for the scope's step.

    A deleted `temp` file was made, and a job that was skipped without ever running has promised nothing.
    """
    found: dict[str, Unmade] = {}
    for error in _errors(scope._replace(deleted_in=journals.deleted_temp)):
        for workspace in error.workspaces:
            if (journal := journals.recall_journal(workspace)).steps:
                found.setdefault(workspace, Unmade(workspace, error.path, journal.unmade.get(error.path)))
    return list(found.values())


def step_at_fault(maker: Scope, path: str) -> tuple[int, int]:
    """Returns the step that fails for not making the file, and the one from which its job runs again.

    Both are the first step whose command names the file. If none does, the likeliest one fails, which is the
    first that made nothing, or else the last. Since that is only a guess, the job then starts over.
    """
    journal, last = journals.recall_journal(maker.cwd), len(maker.plan.steps) - 1
    if (step := next(steps_that_name(maker, journal, 0, path), None)) is not None:
        return step, step
    return next((index for index, entry in enumerate(journal.steps[:last]) if not entry.outputs), last), 0


def note_unmade(unmade: Unmade, submitted_at: float) -> None:
    """Without the note, submitting again only fails the job once more, so an error is passed over."""
    workspace = unmade.workspace
    with contextlib.suppress(OSError, TooNew), contextlib.closing(journals.lock(workspace, wait=False)):
        journal = journals.read_journal(workspace)
        journals.write_journal(
            workspace, journal._replace(unmade={**journal.unmade, unmade.path: submitted_at})
        )


def _errors(scope: Scope) -> Iterator[NotMade]:
    for placeholder in placeholders_in(scope.plan._replace(steps=(scope.step,))) if scope.plan.links else ():
        try:
            if placeholder.listed.name in ("From", "Each"):
                resolve(scope, placeholder)
        except NotMade as error:
            yield error
        except InputError:
            continue  # It is the step's own mistake, of which it will hear when it starts.
