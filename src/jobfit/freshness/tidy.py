"""Tidies a workspace after its job's last step: records its children's files, and deletes `temp` files."""

import contextlib
import os
from collections.abc import Collection
from typing import NamedTuple

from jobfit.formats.codec import TooNew
from jobfit.freshness.fingerprints import fingerprints
from jobfit.freshness.journal import Journal, children_mark, lock, read_journal, write_journal
from jobfit.freshness.listing import list_files
from jobfit.freshness.relations.offspring import with_childrens_work
from jobfit.freshness.relations.referrers import referred_to
from jobfit.freshness.temp import may_be_read, temp_files
from jobfit.system.files import remove_file
from jobfit.system.nfs import fresh


class Chore(NamedTuple):
    workspace: str
    steps: int
    keep: Collection[str]
    """Patterns of what unfinished jobs will read."""
    is_read: bool
    """Whether other jobs depend on it, so that the fingerprints of deleted files have to be kept."""
    out: str


def tidy_workspace(chore: Chore) -> None:
    """Notes what the job's children made, and deletes its `temp` files.

    It may be interrupted and repeated.
    """
    workspace = fresh(chore.workspace)
    # A file that stays costs room, but is no reason to fail.
    with contextlib.suppress(OSError, TooNew), contextlib.closing(lock(workspace, wait=True)):
        journal = read_journal(workspace)
        if len(journal.steps) != chore.steps:
            return  # The job was tidied by another process, and is being run again.
        if os.path.exists(mark := children_mark(workspace)):
            journal = with_childrens_work(workspace, chore.out, journal, list_files(workspace))
            write_journal(workspace, journal)
            remove_file(mark)
        if any(entry.temp for entry in journal.steps):
            _delete_temp(chore, journal)


def _delete_temp(chore: Chore, journal: Journal) -> None:
    workspace, temp = chore.workspace, temp_files(journal.steps)
    temp = {path for path in temp if not (chore.keep and may_be_read(path, chore.keep))}
    if linked := referred_to(workspace, temp):
        temp = {
            path
            for path in temp
            if not any(each == "." or f"{path}/".startswith(f"{each}/") for each in linked)
        }
    prints = dict(journal.deleted_prints)
    if chore.is_read:
        files = filter(os.path.isfile, (os.path.join(workspace, path) for path in temp))
        prints.update((os.path.relpath(path, workspace), each) for path, each in fingerprints(files).items())
    deleted = sorted({*temp, *journal.deleted_temp}, reverse=True)
    write_journal(workspace, journal._replace(deleted_temp=deleted, deleted_prints=prints))
    for path in (fresh(os.path.join(workspace, path)) for path in deleted if path in temp):
        if os.path.islink(path) or not os.path.isdir(path):
            remove_file(path)
        elif not os.listdir(path):
            os.rmdir(path)
