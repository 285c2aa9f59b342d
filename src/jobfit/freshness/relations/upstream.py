"""Finds the files that a step needs from earlier jobs, and that are not there.

A deleted `temp` file is made again by the job that made it. A file that was never made is noticed only when
the job that names it is about to start, since no other knows its exact path. The job that should have made it
then fails, and its journal notes what it lacks. A later submission that still names the file runs that job
again. One that does not, since the name was a mistake, keeps its results.
"""

import contextlib

from jobfit.command.plan_texts import placeholders_in
from jobfit.command.scope import NotMade, Scope, resolve
from jobfit.formats.codec import TooNew
from jobfit.freshness.journal import deleted_temp, lock, read_journal, recall_journal, write_journal
from jobfit.freshness.named import steps_that_name
from jobfit.freshness.reasons import Cause, Reason
from jobfit.freshness.temp import may_be_read
from jobfit.model.errors import InputError


def to_remake(scope: Scope, submitted_at: float | None = None) -> dict[str, tuple[int, Reason]]:
    """Returns the workspaces whose jobs must run again before the scope's step can, from which step, and why.

    A job that has already failed for a missing file in the batch of `submitted_at` is not among them.
    """
    found, has_notes = dict[str, tuple[int, Reason]](), False
    for link in (link for link in scope.plan.links if link.paths):
        for workspace in scope.job.workspaces_of(scope.plan, link.key):
            journal = recall_journal(workspace)
            has_notes |= bool(journal.unmade)
            gone = {path for path in journal.deleted_temp if may_be_read(path, link.paths)}
            for step, entry in enumerate(journal.steps if gone else ()):
                if step <= found.get(workspace, (step,))[0] and not gone.isdisjoint(entry.created):
                    found[workspace] = step, Reason(Cause.TEMP_NEEDED_BY_JOBS)
    for workspace, path in unmade_files(scope).items() if has_notes else ():
        if recall_journal(workspace).unmade.get(path) not in (None, submitted_at):
            found[workspace] = 0, Reason(Cause.NOT_MADE, path)
    return found


def unmade_files(scope: Scope) -> dict[str, str]:
    """Returns, by workspace, the first file that the scope's step names there and that was never made.

    A deleted `temp` file was made, and a job that was skipped without ever running has promised nothing.
    """
    found: dict[str, str] = {}
    for placeholder in placeholders_in(scope.plan._replace(steps=(scope.step,))):
        try:
            if placeholder.listed.name in ("From", "Each"):
                resolve(scope._replace(deleted_in=deleted_temp), placeholder)
        except NotMade as error:
            found = {each: error.path for each in error.workspaces if recall_journal(each).steps} | found
        except InputError:
            continue  # It is the step's own mistake, of which it will hear when it starts.
    return found


def blame(maker: Scope, path: str, submitted_at: float) -> tuple[int, int]:
    """Notes in a job's journal that it did not make a file. Returns the step that fails, and where to resume.

    Both are the first step whose command names the file. If none does, the likeliest one fails, which is the
    first that made nothing, or else the last. Since that is only a guess, the job then starts over.
    """
    # Without the note, submitting again only fails the job once more, so an error is passed over.
    with contextlib.suppress(OSError, TooNew), contextlib.closing(lock(maker.cwd, wait=False)):
        journal = read_journal(maker.cwd)
        write_journal(maker.cwd, journal._replace(unmade={**journal.unmade, path: submitted_at}))
    journal, last = recall_journal(maker.cwd), len(maker.plan.steps) - 1
    if (step := next(steps_that_name(maker, journal, 0, path), None)) is not None:
        return step, step
    return next((index for index, entry in enumerate(journal.steps[:last]) if not entry.outputs), last), 0
