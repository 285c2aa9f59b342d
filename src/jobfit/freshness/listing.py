"""What a workspace holds, for finding out what a step has made."""

import os
from typing import NamedTuple

from jobfit.freshness.journal import Journal
from jobfit.model.plan import FOLDER
from jobfit.system.nfs import fresh, one_look

MOST_LEVELS = 100
"""A folder that lies deeper counts as one file, since paths and recursion have their limits."""


class File(NamedTuple):
    size: int
    written_ns: int
    inode: int
    is_link: bool


Listing = dict[str, File | None]
"""By relative path. A folder is None."""


@one_look()
def list_files(root: str) -> Listing:
    """Lists all that is in a workspace, but for jobfit's own folder and other jobs' workspaces inside it."""
    listing: Listing = {}
    folders = [""]
    while folders:
        prefix = folders.pop()
        try:
            entries = list(os.scandir(fresh(os.path.join(root, prefix))))
        except OSError:
            continue
        for entry in entries:
            try:
                if not entry.is_dir(follow_symlinks=False) or prefix.count("/") >= MOST_LEVELS:
                    status = os.lstat(fresh(entry.path))
                    listing[prefix + entry.name] = File(
                        status.st_size, status.st_mtime_ns, status.st_ino, entry.is_symlink()
                    )
                elif entry.name != FOLDER and not os.path.isdir(fresh(f"{entry.path}/{FOLDER}")):
                    listing[prefix + entry.name] = None
                    folders.append(f"{prefix}{entry.name}/")
            except OSError:
                continue
    return listing


def stamps_of(listing: Listing) -> dict[str, list[int]]:
    return {path: [file.size, file.written_ns] for path, file in listing.items() if file}


def spoiled_files(workspace: str, journal: Journal) -> set[str]:
    """Returns the older files that unfinished attempts changed or removed, even if their end was unseen."""
    now = stamps_of(list_files(workspace)) if journal.stamps else {}
    return {*journal.spoiled, *(path for path, stamp in journal.stamps.items() if now.get(path) != stamp)}
