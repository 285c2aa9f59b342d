"""A workspace's account of how it was made. It lives in the workspace, so it outlasts the state directory.

`.jobfit/journal.json` has the finished steps, and what is known of an attempt that did not finish.
`.jobfit/commands.sh` has the same commands for people to read.
`.jobfit/children` tells the keeper that the running step has submitted children.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jobfit.keeper.files import replace_file

VERSION = 1
FOLDER = ".jobfit"
_WHOLE_CHECKSUM_BYTES = 64 << 20
_READ_BYTES_PER_STEP = 1 << 30
_BLOCK_BYTES = 1 << 20
_MAX_FOLDER_ENTRIES = 10_000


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


def fingerprints(paths: Iterable[str]) -> dict[str, list[int]]:
    """Reading is bounded, for a gather over thousands of files. Past that, any new time is a change."""
    found, left_bytes = {}, _READ_BYTES_PER_STEP
    for path in sorted(paths):
        if recorded := _fingerprint(path, read=left_bytes > 0):
            found[path] = recorded
            left_bytes -= min(recorded[0], _WHOLE_CHECKSUM_BYTES)
    return found


def _fingerprint(path: str, read: bool = True) -> list[int] | None:
    """Size, checksum, and the times of the last write and the last change of any kind."""
    try:
        status = os.stat(path)
        if os.path.isdir(path):
            return _folder_fingerprint(path)
        checksum = _checksum(path, status.st_size) if read and os.path.isfile(path) else -1
    except OSError:
        return None
    return [status.st_size, checksum, status.st_mtime_ns, status.st_ctime_ns]


def _folder_fingerprint(folder: str) -> list[int]:
    """The names, sizes and times of its files, but for hidden ones and jobfit's own results."""
    size = checksum = count = 0
    for parent, folders, files in os.walk(folder):
        visible = (name for name in folders if not name.startswith((".", "__pycache__")))
        folders[:] = sorted(name for name in visible if not os.path.isdir(os.path.join(parent, name, FOLDER)))
        for path in sorted(os.path.join(parent, name) for name in files if not name.startswith(".")):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                size += status.st_size
                checksum = zlib.crc32(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns}"), checksum)
        count += len(folders) + len(files)
        if count > _MAX_FOLDER_ENTRIES:
            break
    return [size, checksum, 0, 0]


def is_untouched(path: str, recorded: Sequence[int]) -> bool:
    if os.path.isdir(path):
        return _folder_fingerprint(path) == list(recorded)
    try:
        status = os.stat(path)
    except OSError:
        return False
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] == [recorded[0], *recorded[2:]]


def is_unchanged(path: str, recorded: Sequence[int]) -> bool:
    """A large file is only sampled, so for it a new time of writing counts as a change too."""
    if is_untouched(path, recorded):
        return True
    compared = 2 if recorded[0] <= _WHOLE_CHECKSUM_BYTES else 3
    return (_fingerprint(path) or [])[:compared] == list(recorded[:compared])


def _checksum(path: str, size: int) -> int:
    whole = size <= _WHOLE_CHECKSUM_BYTES
    offsets = range(0, size, _BLOCK_BYTES) if whole else (0, size // 2, size - _BLOCK_BYTES)
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        for offset in offsets:
            checksum = zlib.crc32(os.pread(file.fileno(), _BLOCK_BYTES, offset), checksum)
    return checksum
