"""Decides which of a job's steps a workspace already holds the results of."""

import fnmatch
import hashlib
import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from jobfit.command.build import Command, build_command
from jobfit.command.scope import Scope
from jobfit.formats.codec import TooNew
from jobfit.formats.journals import Entry, Journal, read_journal
from jobfit.model.errors import InputError
from jobfit.workspace.fingerprints import is_unchanged


class Progress(NamedTuple):
    """How far a job's workspace has come."""

    finished: Sequence[Sequence[str]]
    """The outputs of each step that need not run, relative to the workspace."""
    why: str
    """Why the next step has to run."""


def signature(scope: Scope) -> str:
    """Hashes all that decides what a step does. The grant and the job's id are no part of that."""
    command, step = _neutral_command(scope), scope.step
    streams = (command.stdin, command.stdout, command.stderr)
    software = (step.conda, step.venv, step.modules, step.container)
    text = json.dumps([command.display, sorted(command.env.items()), streams, software])
    return hashlib.sha256(text.encode()).hexdigest()


def progress_on_submit(scope: Scope) -> Progress:
    """A step stays if its command and inputs are as recorded, and so are those of every step before it."""
    journal = _journal(scope.cwd)
    progress = Progress(
        [entry.outputs for entry in journal.steps[: len(scope.plan.steps)]], "it has not run here"
    )
    if journal.before is not None or journal.leftovers is not None:
        progress = progress._replace(why="its last attempt did not finish")
    if journal.before_children is not None and len(journal.steps) <= len(scope.plan.steps):
        progress = Progress(progress.finished[:-1], "its children did not all succeed")
    for index, entry in enumerate(journal.steps[: len(progress.finished)]):
        if why := _change(_at_step(scope, journal, index), entry):
            progress = Progress(progress.finished[:index], why)
            break
    if scope.plan.gather and progress.finished and _members_ran_since(scope, journal.steps[0].finished_at):
        progress = Progress((), "jobs that it gathers have run since")
    return _with_what_is_missing(scope, journal, progress, undo_changes=True)


def progress_on_resume(scope: Scope, outputs: Sequence[Sequence[str]]) -> Progress:
    """The finished steps stay, unless a file of theirs is gone."""
    journal = _journal(scope.cwd)
    progress = Progress(outputs, "")
    if len(journal.steps) < len(outputs):
        progress = Progress(outputs[: len(journal.steps)], "the workspace no longer holds its results")
    return _with_what_is_missing(scope, journal, progress, undo_changes=False)


def changed_in_place(workspace: str, step_index: int) -> list[str]:
    """Lists earlier steps' outputs that this step or a later one changed. Resuming does not undo that."""
    journal = _journal(workspace)
    made = {path for entry in journal.steps[:step_index] for path in entry.outputs}
    return sorted(made & _written_from(journal, step_index))


def _written_from(journal: Journal, first: int) -> set[str]:
    return {*journal.spoiled, *(path for entry in journal.steps[first:] for path in entry.outputs)}


def _members_ran_since(scope: Scope, at: float) -> bool:
    """Whether a gathered job ran after `at`. A gather that uses a glob has no inputs to show that."""
    return any(entry.finished_at > at for workspace in scope.each() for entry in _journal(workspace).steps)


def _journal(workspace: str) -> Journal:
    try:
        return read_journal(workspace)
    except TooNew as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from None


def _neutral_command(scope: Scope) -> Command:
    return build_command(scope._replace(job_id=0, threads=1, memory_bytes=0))


def _at_step(scope: Scope, journal: Journal, index: int) -> Scope:
    outputs = [[os.path.join(scope.cwd, path) for path in entry.outputs] for entry in journal.steps[:index]]
    return scope._replace(step_index=index, outputs=outputs)


def _change(scope: Scope, entry: Entry) -> str | None:
    try:
        if signature(scope) != entry.signature:
            return "its command or values changed"
    except InputError:
        return "its command changed"
    changed = (path for path, recorded in entry.inputs.items() if not is_unchanged(path, recorded))
    return next((f"its input {path} changed" for path in changed), None)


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
    changed = _written_from(journal, kept) if undo_changes else set()
    for path, index in maker.items():
        if path in changed and kept < len(scope.plan.steps):
            return index, f"a step that runs again had changed its output {path}"
        if not os.path.lexists(os.path.join(scope.cwd, path)):
            if path not in temp:
                return index, f"its output {path} is gone"
            if _is_named_from(scope, journal, kept, path):
                return index, f"a step that runs again needs its temporary output {path}"
    return None


def _is_named_from(scope: Scope, journal: Journal, first: int, path: str) -> bool:
    """Whether a command from step `first` on may mean this file: by name, prefix, folder or glob."""
    for index in range(first, len(scope.plan.steps)):
        try:
            text = _neutral_command(_at_step(scope, journal, index)).display
        except InputError:
            return True
        for word in re.split(r"""[\s'"=<>|;&(),]+""", text.replace(scope.cwd + "/", "")):
            word = word.removeprefix("./").rstrip("/")
            if word and (path.startswith((f"{word}.", f"{word}/")) or fnmatch.fnmatchcase(path, word)):
                return True
        if path in text:
            return True
    return False
