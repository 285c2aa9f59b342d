"""The work in a workspace that follows its job's last step."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Sequence

from jobfit.formats import journals
from jobfit.system.files import remove_file
from jobfit.workspace.listing import list_files, with_childrens_files


def finish_job(workspace: str, has_temp: bool) -> None:
    """For when the job is done, and so are its children."""
    if os.path.exists(mark := journals.children_mark(workspace)):
        journal = journals.read_journal(workspace)
        journals.write_journal(workspace, with_childrens_files(journal, list_files(workspace)))
        remove_file(mark)
    if has_temp:
        _delete_temp(workspace)


def _delete_temp(workspace: str) -> None:
    """Delete the `temp` files that the job's steps created, and no others."""
    journal = journals.read_journal(workspace)
    created = sorted({path for entry in journal.steps for path in entry.created}, reverse=True)
    patterns = [pattern.split("/") for entry in journal.steps for pattern in entry.temp]
    doomed = [path for path in created if any(_matches(path.split("/"), pattern) for pattern in patterns)]
    journals.write_journal(workspace, journal._replace(deleted_temp=doomed))
    for path in (os.path.join(workspace, path) for path in doomed):
        if os.path.islink(path) or not os.path.isdir(path):
            remove_file(path)
        elif not os.listdir(path):
            os.rmdir(path)


def _matches(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """By their parts. A pattern that names a folder covers what is in it."""
    return len(path) >= len(pattern) and all(map(fnmatch.fnmatchcase, path, pattern))
