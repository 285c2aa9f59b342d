"""The work in a workspace that follows its job's last step."""

import contextlib
import fnmatch
import os
from collections.abc import Sequence

from jobfit.formats import journals
from jobfit.formats.codec import TooNew
from jobfit.system.files import remove_file
from jobfit.workspace.listing import list_files, with_childrens_files


def tidy_workspace(workspace: str | None, steps: int) -> None:
    """Notes what the job's children made, and deletes its `temp` files. It may be interrupted and
    repeated."""
    if not workspace:
        return
    # A file that stays costs room, but is no reason to fail.
    with contextlib.suppress(OSError, TooNew), contextlib.closing(journals.lock(workspace, wait=True)):
        journal = journals.read_journal(workspace)
        if len(journal.steps) != steps:  # The job was tidied by another process, and is being run again.
            return
        if os.path.exists(mark := journals.children_mark(workspace)):
            journal = with_childrens_files(journal, list_files(workspace))
            journals.write_journal(workspace, journal)
            remove_file(mark)
        if any(entry.temp for entry in journal.steps):
            _delete_temp(workspace, journal)


def _delete_temp(workspace: str, journal: journals.Journal) -> None:
    """Deletes the `temp` files that the job's steps created, and no others."""
    created = sorted({path for entry in journal.steps for path in entry.created}, reverse=True)
    patterns = [pattern.split("/") for entry in journal.steps for pattern in entry.temp]
    temp = [path for path in created if any(_matches(path.split("/"), pattern) for pattern in patterns)]
    journals.write_journal(workspace, journal._replace(deleted_temp=temp))
    for path in (os.path.join(workspace, path) for path in temp):
        if os.path.islink(path) or not os.path.isdir(path):
            remove_file(path)
        elif not os.listdir(path):
            os.rmdir(path)


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """By their parts. A pattern that names a folder covers what is in it."""
    return len(path) >= len(pattern) and all(map(fnmatch.fnmatchcase, path, pattern))
