"""Finds the files that a job's shell lines empty with `>`, as far as that shows before they run."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from jobfit.command.programs import SHELLS
from jobfit.command.scope import Scope
from jobfit.command.syntax import UNKNOWN, Slot, Syntax, Word
from jobfit.command.template import Bound, bind, parse
from jobfit.model.plan import JobSpec, Plan, Step

# `>|` is how a shell is told to overwrite, and a descriptor past 2 is how a lock is taken.
_MEANT = re.compile(r">\||(?<![^\s;()])(?:[3-9]|\d\d+)>(?![>|&])")
_NOT_FILES = re.compile(r"/(dev(?!/shm/)|proc|sys)/")

Spared = Literal["nothing", "meant", "scratch"]
"""Which files are left out: none, those that the line says are shared, or also those that it uses again."""


def emptied_files(
    plan: Plan, job: JobSpec, number: int, home: str | None, spared: Spared = "meant"
) -> set[str]:
    """Returns the absolute paths that the job empties with `>`. Those in its own workspace may be left out.
    `number` stands in for the job's id.
    """
    paths: set[str] = set()
    for index, step in enumerate(job.steps(plan)):
        if ">" in (text := shell_text(step)) and (line := _line_to_bind(text, bool(job.workspace), spared)):
            scope = Scope(plan, job, number, index, outputs=None)
            paths.update(_paths(bind(scope, line), scope.cwd, home, spared))
    return paths


def shell_text(step: Step) -> str:
    """Returns a step's shell line, or the one that its arguments hand to `sh -c`."""
    match step.argv:
        case (program, option, line, *_) if os.path.basename(program) in SHELLS and option.endswith("c"):
            return line if option.startswith("-") else ""
    return step.run


def is_ordinary(path: str) -> bool:
    """Tells whether a path is a file that two jobs could spoil, and not a device or the like."""
    return not _NOT_FILES.match(path)


def why_refused(path: str) -> str:
    """Says what to do about two jobs that would both write this file."""
    unfilled = re.search(r"\{[^{}/]+\}", path)
    return (f"{unfilled[0]} has no value, so it stays as it is written. " if unfilled else "") + (
        "Put a placeholder such as {Job} or {JobName} in the file's name."
        " In a shell line, >> adds to a file, and >| says that overwriting it is meant."
    )


@lru_cache(maxsize=256)
def _line_to_bind(line: str, has_workspace: bool, spared: Spared) -> str | None:
    """Returns the line to search for `>`, or None if it cannot empty another job's file with any values."""
    line = line if spared == "nothing" else _MEANT.sub(">>", line)
    syntax = parse(line).syntax
    words = [word for word in syntax.emptied if UNKNOWN not in word.text and is_ordinary(word.text)]
    stays_inside = has_workspace and not _folder_changes(syntax) and not any(map(_may_leave, words))
    return line if words and not stays_inside else None


def _may_leave(word: Word) -> bool:
    """Tells whether a name may lead out of the workspace: by `/`, `~`, `..` or a leading value."""
    text = word.text
    return text.startswith(("/", "~")) or ".." in text or bool(re.match(r"\{+[^{}]*\}+($|.*/)", text))


def _folder_changes(syntax: Syntax) -> dict[int, list[Word]]:
    """Returns the arguments of each `cd`, by the number of its command."""
    return {
        number: command.words[index + 1 :]
        for number, command in enumerate(syntax.commands)
        for index, word in enumerate(command.words[:3])
        if word.text in ("cd", "pushd", "popd")
    }


def _paths(bound: Bound, cwd: str, home: str | None, spared: Spared) -> Iterator[str]:
    syntax = bound.template.syntax
    emptied = syntax.emptied
    if spared == "scratch":
        used = {word.text for command in syntax.commands for word in (*command.words, *command.reads)}
        emptied = [word for word in emptied if word.text not in used]
    changes = _folder_changes(syntax) if re.search("cd|pushd|popd", str(bound.template.source)) else {}
    folder: str | None = cwd
    for number, command in enumerate(syntax.commands):
        for word in command.writes:
            if word in emptied and (path := _path(bound, word, folder, home)) and is_ordinary(path):
                yield path
        if number in changes:
            # A subshell may undo a `cd`, so after a second one nobody can say where the line is.
            is_plain = folder == cwd and len(changes[number]) == 1 and changes[number][0].text != "-"
            folder = _path(bound, changes[number][0], folder, home) if is_plain else None


def _path(bound: Bound, word: Word, folder: str | None, home: str | None) -> str | None:
    """Returns the absolute path that a word names, or None if that is only known when the job runs."""
    for part in word.parts:
        if isinstance(part, Slot) and part.placeholder.is_built_in and part.start not in bound.values:
            return None
    text = " ".join(bound.words(word))
    if home and text.startswith("~/") and word.text.startswith("~/"):
        text = home + text[1:]
    if UNKNOWN in text or not (folder or text.startswith("/")):
        return None
    return os.path.normpath(os.path.join(folder or "/", text))
