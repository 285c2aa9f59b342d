"""A workspace's account of how it was made. It lives in the workspace, so it outlasts the state directory.

`.jobfit/journal.json` has the finished steps, and what is known of an attempt that did not finish.
`.jobfit/commands.sh` has the same commands for people to read.
`.jobfit/children` tells the keeper that the running step has submitted children.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jobfit.system.files import replace_file

VERSION = 1
FOLDER = ".jobfit"


class NewerJournal(Exception):
    """Written by a later jobfit, and so left alone."""


class Entry(NamedTuple):
    """A finished step. Paths are relative to the workspace, but for those of `inputs`."""

    name: str
    signature: str
    command: str
    finished_at: float
    inputs: Mapping[str, Sequence[int]]
    outputs: Sequence[str]
    """The files that it made or changed."""
    created: Sequence[str]
    """The files and folders that were not there before."""
    removed: Sequence[str]
    temp: Sequence[str]
    """Glob patterns of what to delete when the job is done."""
    by_children: Sequence[str] = ()
    """The files that its children made after it had ended."""


class Journal(NamedTuple):
    steps: Sequence[Entry] = ()
    before: Sequence[str] | None = None
    """All that was in the workspace when an attempt began whose end was never seen."""
    leftovers: Sequence[str] | None = None
    """What an attempt that failed had created."""
    deleted_temp: Sequence[str] = ()
    before_children: Sequence[str] | None = None
    """All that was in the workspace when the last step ended, until its children are known to be done."""
    spoiled: Sequence[str] = ()
    """The files that were there already, and that attempts which failed had changed."""


def read_journal(workspace: str) -> Journal:
    """A journal that is missing or damaged is empty, so that nothing counts as finished."""
    try:
        with open(journal_path(workspace), "rb") as file:
            fields = json.load(file)
        if fields.pop("version") > VERSION:
            raise NewerJournal(f"{workspace} was made by a newer jobfit. Upgrade jobfit to use it.")
        return Journal(**{**fields, "steps": [Entry(**entry) for entry in fields["steps"]]})
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        return Journal()


def write_journal(workspace: str, journal: Journal) -> None:
    fields = {"version": VERSION, **journal._asdict(), "steps": [entry._asdict() for entry in journal.steps]}
    replace_file(journal_path(workspace), json.dumps(fields).encode(), 0o666)


def journal_path(workspace: str) -> str:
    return os.path.join(workspace, FOLDER, "journal.json")


def children_mark(workspace: str) -> str:
    return os.path.join(workspace, FOLDER, "children")


def write_commands(workspace: str, steps: Sequence[Entry]) -> None:
    lines = ["# The commands that made this folder, in order. Each ran here, under bash -e -o pipefail."]
    for entry in steps:
        finished = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(entry.finished_at))
        lines += ["", f"# {' '.join(entry.name.split())}, finished {finished}", entry.command]
    replace_file(os.path.join(workspace, FOLDER, "commands.sh"), os.fsencode("\n".join(lines) + "\n"), 0o666)
