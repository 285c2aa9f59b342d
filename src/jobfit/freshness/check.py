"""Decides which of a job's steps are out of date, and why. Everything that needs to know calls `check`.

A finished step is up to date if its signature and its inputs are as its journal records them, its outputs are
still there, and the same holds for every step before it. The check reads files, and changes none.
"""

import os
from collections.abc import Sequence, Set
from typing import NamedTuple

from jobfit.command.paths import is_within
from jobfit.command.scope import Scope
from jobfit.formats.codec import TooNew
from jobfit.freshness.fingerprints import is_unchanged
from jobfit.freshness.journal import Journal, read_journal
from jobfit.freshness.listing import spoiled_files
from jobfit.freshness.reads import at_step, reads_of, steps_that_name
from jobfit.freshness.reasons import Cause, Reason
from jobfit.freshness.signature import signature
from jobfit.model.errors import InputError
from jobfit.policy.retries import continues_its_work


class Freshness(NamedTuple):
    """How much of a job is up to date."""

    finished: Sequence[Sequence[str]] = ()
    """The outputs of each step that need not run, relative to the workspace."""
    reason: Reason | None = None
    """Why the step after those has to run. It is None if there is no such step, or nothing was checked."""

    def back_to(self, step: int, reason: Reason) -> "Freshness":
        """Marks this step as out of date, unless it or an earlier one already is."""
        return Freshness(self.finished[:step], reason) if step < len(self.finished) else self


def check(scope: Scope, most: int | None = None, is_resuming: bool = False) -> Freshness:
    """Finds the first step of the scope's job that has to run. At most `most` steps count as up to date.

    A job that `is_resuming` goes on with work that it has begun. It keeps a step whose children have yet to
    succeed, one that could not run again because its input is gone, and what a checkpoint builds on.
    Raises InputError if the journal cannot be read.
    """
    journal, steps = _journal(scope.cwd), scope.plan.steps
    found = Freshness([entry.outputs for entry in journal.steps[: len(steps)]])
    if (recorded := len(journal.steps)) < len(steps):
        cause = Cause.UNFINISHED if journal.has_unfinished_attempt else Cause.NEVER_RAN
        found = found._replace(reason=Reason(Cause.RESULTS_GONE if is_resuming else cause))
    if journal.before_children is not None and recorded and not is_resuming:
        found = found.back_to(recorded - 1, Reason(Cause.CHILDREN_FAILED))
    if most is not None:
        found = found.back_to(most, Reason(Cause.ASKED))
    for index in range(len(found.finished)):
        if reason := _change_wherever_it_ran(at_step(scope, journal, index), journal, is_resuming):
            found = found.back_to(index, reason)
            break
    is_at_end = len(found.finished) == recorded < len(steps)
    keeps_changes = is_resuming and is_at_end and continues_its_work(steps[recorded])
    while lost := _lost_output(scope, journal, len(found.finished), keeps_changes):
        found = found.back_to(*lost)
    return found


def _journal(workspace: str) -> Journal:
    try:
        return read_journal(workspace)
    except TooNew as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None


class _Move(NamedTuple):
    """A folder that was moved or copied since a step ran in it."""

    old: str
    new: str

    def back(self, path: str) -> str:
        return self.old + path[len(self.new) :] if is_within(path, self.new) else path

    def forth(self, path: str) -> str:
        return _Move(self.new, self.old).back(path)


def _moves(old: str, new: str) -> Sequence[_Move | None]:
    """Lists the folders around a workspace that may have been moved or copied with it, the widest first."""
    if old == new:
        return [None]
    moves = [_Move(old, new)]
    while os.path.basename(old) == os.path.basename(new) and min(old.count("/"), new.count("/")) > 1:
        old, new = os.path.dirname(old), os.path.dirname(new)
        moves.insert(0, _Move(old, new))
    return moves


def _change_wherever_it_ran(scope: Scope, journal: Journal, is_resuming: bool) -> Reason | None:
    """Returns what has changed for a finished step, unless some move of its folders explains it all."""
    for move in _moves(journal.steps[scope.step_index].root or scope.cwd, scope.cwd):
        try:
            reason = _change(scope, journal, move, is_resuming)
        except InputError:  # Its command can no longer be built.
            reason = None if is_resuming else Reason(Cause.COMMAND_CHANGED)
        if not reason:
            break
    return reason


def _change(scope: Scope, journal: Journal, move: _Move | None, is_resuming: bool) -> Reason | None:
    """Compares a finished step's signature, inputs and links with its entry in the journal."""
    entry = journal.steps[scope.step_index]
    if not signature(scope._replace(as_before=move.back if move else None)).startswith(entry.signature):
        return Reason(Cause.COMMAND_CHANGED)
    for workspace in () if entry.root else scope.nested_workspaces:  # Format 1 did not record these.
        if any(each.finished_at > entry.finished_at for each in _journal(workspace).steps):
            return Reason(Cause.INPUT_CHANGED, workspace)
    inputs = {move.forth(path): found for path, found in entry.inputs.items()} if move else entry.inputs
    for path, recorded in inputs.items():
        if not is_unchanged(path, recorded, scope.cwd) and (os.path.exists(path) or not is_resuming):
            return Reason(Cause.INPUT_CHANGED, path)
    links = (f"{scope.cwd}/{link}" for link in entry.links)
    if move and any(os.path.islink(link) and not os.path.exists(link) for link in links):
        return Reason(Cause.LINK_BROKEN)
    if move or not entry.root or entry.has_glob:
        return _new_input(scope, journal, inputs.keys(), is_moved=bool(move))
    return None


def _new_input(scope: Scope, journal: Journal, known: Set[str], is_moved: bool) -> Reason | None:
    """Finds a file that the step would read now, and did not read then."""
    entry, reads = journal.steps[scope.step_index], reads_of(scope)
    own = {f"{scope.cwd}/{path}" for each in journal.steps for path in (*each.outputs, *each.by_children)}
    own.update(f"{scope.cwd}/{path}" for path in journal.leftovers or ())
    outside = (path for path in reads.named if is_moved and not is_within(path, scope.plan.out or ""))
    unknown = (p for p in (*reads.matched, *reads.certain, *outside) if p not in known and p not in own)
    # Format 1 recorded no scripts and no matches, so for its steps only a later write counts.
    new = (path for path in unknown if entry.root or os.path.getmtime(path) > entry.finished_at)
    return next((Reason(Cause.INPUT_NEW, path) for path in new), None)


def _lost_output(scope: Scope, journal: Journal, kept: int, keeps_changes: bool) -> tuple[int, Reason] | None:
    """Finds the first of the `kept` steps with an output that is gone, or that a later step has changed."""
    maker: dict[str, int] = {}
    for index, entry in enumerate(journal.steps[:kept]):
        for path in (*entry.outputs, *entry.by_children):
            maker.setdefault(path, index)
        for path in entry.removed:
            maker.pop(path, None)
    temp, changed = set(journal.deleted_temp), set[str]()
    if kept < len(scope.plan.steps) and not keeps_changes:
        changed = spoiled_files(scope.cwd, journal).union(*(entry.outputs for entry in journal.steps[kept:]))
    for path, index in maker.items():
        if path in changed:
            return index, Reason(Cause.OUTPUT_CHANGED, path)
        if not os.path.lexists(os.path.join(scope.cwd, path)):
            if path not in temp:
                return index, Reason(Cause.OUTPUT_GONE, path)
            if next(steps_that_name(scope, journal, kept, path), None) is not None:
                return index, Reason(Cause.TEMP_NEEDED, path)
    return None
