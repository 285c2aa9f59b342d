"""Decides which of a job's steps a workspace already holds the results of."""

import fnmatch
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from jobfit.command.build import Command, build_command
from jobfit.command.paths import is_within
from jobfit.command.scope import Scope
from jobfit.formats.codec import TooNew
from jobfit.freshness.fingerprints import is_unchanged
from jobfit.freshness.journal import Entry, Journal, deleted_temp, read_journal, recall_journal
from jobfit.freshness.listing import spoiled_files
from jobfit.freshness.reads import reads_of
from jobfit.freshness.tidy import may_be_read
from jobfit.model.errors import InputError
from jobfit.policy.retries import continues_its_work


class Progress(NamedTuple):
    """How far a job's workspace has come."""

    finished: Sequence[Sequence[str]]
    """The outputs of each step that need not run, relative to the workspace."""
    why: str
    """Why the next step has to run."""
    is_open: bool = False
    """It is decided again when the job becomes ready."""


def signature(scope: Scope) -> str:
    """Hashes all that decides what a step does. The grant and the job's id are no part of that."""
    command, step, before = _neutral_command(scope), scope.step, scope.as_before or str
    streams = [path and before(path) for path in (command.stdin, command.stdout, command.stderr)]
    conda, venv, container = (path and before(path) for path in (step.conda, step.venv, step.container))
    parts = [command.display, sorted(command.env.items()), streams, (conda, venv, step.modules, container)]
    digest = _digest([*parts, *command.lists.values()])
    # The first release did not hash which jobs a gather has, so that stands apart.
    return f"{digest} {_digest(list(map(os.path.basename, scope.each())))}" if scope.plan.gather else digest


def progress_on_submit(scope: Scope, most: int | None = None) -> Progress:
    """A step stays if its command and inputs are as recorded, and so are those of every step before it."""
    journal, steps = _journal(scope.cwd), len(scope.plan.steps)
    progress = Progress([entry.outputs for entry in journal.steps[:steps]], "it has not run here")
    if journal.before is not None or journal.leftovers is not None:
        progress = progress._replace(why="its last attempt did not finish")
    if journal.before_children is not None and len(journal.steps) <= steps:
        progress = Progress(progress.finished[:-1], "its children did not all succeed")
    if most is not None and most < len(progress.finished):
        progress = Progress(progress.finished[:most], "it has to run again")
    progress = _up_to_first_change(scope, journal, progress, is_resuming=False)
    return _with_what_is_missing(scope, journal, progress, undo_changes=True)


def progress_on_resume(scope: Scope, outputs: Sequence[Sequence[str]]) -> Progress:
    """The finished steps stay, unless what they read has changed, or a file of theirs is gone or spoiled."""
    journal = _journal(scope.cwd)
    progress = Progress(outputs, "")
    if len(journal.steps) < len(outputs):
        progress = Progress(outputs[: len(journal.steps)], "the workspace no longer holds its results")
    progress = _up_to_first_change(scope, journal, progress, is_resuming=True)
    goes_on = len(progress.finished) == len(journal.steps) and any(
        map(continues_its_work, scope.plan.steps[len(journal.steps) :][:1])
    )
    return _with_what_is_missing(scope, journal, progress, undo_changes=not goes_on)


def deleted_needs(scope: Scope) -> dict[str, int]:
    """Returns the workspaces whose deleted `temp` files it reads, with the step that makes them."""
    plan, needs = scope.plan, dict[str, int]()
    for link in (link for link in plan.links if link.paths):
        folders = (f"{plan.out}/{folder}" for folder in scope.job.list_of(plan, link.key))
        for workspace in scope.each() if plan.gather else folders:
            journal = recall_journal(workspace)
            if gone := {path for path in journal.deleted_temp if may_be_read(path, link.paths)}:
                makers = (n for n, entry in enumerate(journal.steps) if not gone.isdisjoint(entry.created))
                if (step := next(makers, None)) is not None:
                    needs[workspace] = min(step, needs.get(workspace, step))
    return needs


def _written_from(workspace: str, journal: Journal, first: int) -> set[str]:
    outputs = (path for entry in journal.steps[first:] for path in entry.outputs)
    return spoiled_files(workspace, journal).union(outputs)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _journal(workspace: str) -> Journal:
    try:
        return read_journal(workspace)
    except TooNew as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None


def _neutral_command(scope: Scope) -> Command:
    return build_command(
        scope._replace(job_id=0, threads=1, memory_bytes=0, deleted_in=deleted_temp), is_to_run=False
    )


def _at_step(scope: Scope, journal: Journal, index: int) -> Scope:
    outputs = [[os.path.join(scope.cwd, path) for path in entry.outputs] for entry in journal.steps[:index]]
    return scope._replace(step_index=index, outputs=outputs, deleted_in=deleted_temp)


def _up_to_first_change(scope: Scope, journal: Journal, progress: Progress, is_resuming: bool) -> Progress:
    for index, entry in enumerate(journal.steps[: len(progress.finished)]):
        why = None
        for move in _moves(entry.root or scope.cwd, scope.cwd):
            try:
                why = _change(_at_step(scope, journal, index), journal, entry, move, is_resuming)
            except InputError:
                why = None if is_resuming else "its command changed"
            if not why:
                break
        if why:
            return Progress(progress.finished[:index], why)
    return progress


class _Move(NamedTuple):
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


def _change(
    scope: Scope, journal: Journal, entry: Entry, move: _Move | None, is_resuming: bool
) -> str | None:
    """An input that is gone is no reason for `resume` to go back, since the step could not run again."""
    if not signature(scope._replace(as_before=move.back if move else None)).startswith(entry.signature):
        return "its command or values changed"
    if scope.plan.gather and not entry.root:
        ends = (each.finished_at for workspace in scope.each() for each in _journal(workspace).steps)
        if any(at > entry.finished_at for at in ends):
            return "jobs that it gathers have run since"
    inputs = {move.forth(path): found for path, found in entry.inputs.items()} if move else entry.inputs
    for path, recorded in inputs.items():
        if not is_unchanged(path, recorded, scope.cwd) and (os.path.exists(path) or not is_resuming):
            return f"its input {path} changed"
    if move and any(
        not os.path.exists(p := f"{scope.cwd}/{link}") and os.path.islink(p) for link in entry.links
    ):
        return "it made a link to where the project was"
    if move or not entry.root or entry.has_glob:
        return _unrecorded(scope, journal, entry, inputs.keys(), is_moved=bool(move))
    return None


def _unrecorded(scope: Scope, journal: Journal, entry: Entry, known: Set[str], is_moved: bool) -> str | None:
    """Finds a file that the step would read now, and did not read then."""
    reads = reads_of(scope)
    own = {f"{scope.cwd}/{path}" for each in journal.steps for path in (*each.outputs, *each.by_children)}
    own.update(f"{scope.cwd}/{path}" for path in journal.leftovers or ())
    outside = (path for path in reads.named if is_moved and not is_within(path, scope.plan.out or ""))
    for path in (*reads.matched, *reads.certain, *outside):
        # The first release recorded no scripts and no matches, so for its steps only a later write counts.
        if (
            path not in known
            and path not in own
            and (entry.root or os.path.getmtime(path) > entry.finished_at)
        ):
            return f"its input {path} is new"
    return None


def _with_what_is_missing(scope: Scope, journal: Journal, progress: Progress, undo_changes: bool) -> Progress:
    """Goes back to an earlier step for as long as a file that later steps need is gone or changed."""
    while found := _first_to_redo(scope, journal, len(progress.finished), undo_changes):
        progress = Progress(progress.finished[: found[0]], found[1])
    return progress


def _first_to_redo(scope: Scope, journal: Journal, kept: int, undo_changes: bool) -> tuple[int, str] | None:
    maker: dict[str, int] = {}
    for index, entry in enumerate(journal.steps[:kept]):
        for path in (*entry.outputs, *entry.by_children):
            maker.setdefault(path, index)
        for path in entry.removed:
            maker.pop(path, None)
    temp = set(journal.deleted_temp)
    changed = _written_from(scope.cwd, journal, kept) if undo_changes else set()
    for path, index in maker.items():
        if path in changed and kept < len(scope.plan.steps):
            return index, f"a step that runs again had changed its output {path}"
        if not os.path.lexists(os.path.join(scope.cwd, path)):
            if path not in temp:
                return index, f"its output {path} is gone"
            if next(steps_that_name(scope, journal, kept, path), None) is not None:
                return index, f"a step that runs again needs its temporary output {path}"
    return None


def steps_that_name(scope: Scope, journal: Journal, first: int, path: str) -> Iterator[int]:
    """Yields the steps from `first` on whose command may mean this file: by name, prefix, folder or glob."""
    for index in range(first, len(scope.plan.steps)):
        try:
            text = _neutral_command(_at_step(scope, journal, index)).display
        except InputError:
            yield index
            continue
        words = re.split(r"""[\s'"=<>|;&(),]+""", text.replace(scope.cwd + "/", ""))
        if path in text or any(
            path.startswith((f"{word}.", f"{word}/")) or fnmatch.fnmatchcase(path, word)
            for word in filter(None, (word.removeprefix("./").rstrip("/") for word in words))
        ):
            yield index
