"""A workspace's account of how it was made. It lives in the workspace, so it outlasts the state directory.

`.jobfit/journal.json` has the finished steps, and what is known of an attempt that did not finish.
`.jobfit/commands.sh` has the same commands for people to read.
`.jobfit/children` tells the keeper that the running step has submitted children.
`.jobfit/lists/` has the files that `{List:}` stands for.
`.jobfit/referrers/` names each workspace with a symbolic link into this one.
"""

import fcntl
import functools
import os
import time
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from jobfit.formats.codec import Format, TooNew, Undecodable
from jobfit.model.plan import EMPTY
from jobfit.system.files import replace_file

FOLDER = ".jobfit"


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
    root: str | None = None
    """Where the workspace was when it ran. The first release did not say."""
    links: Sequence[str] = ()
    """Those of its outputs that are symbolic links."""


class Journal(NamedTuple):
    steps: Sequence[Entry]
    before: Sequence[str] | None = None
    """All that was in the workspace when an attempt began whose end was never seen."""
    leftovers: Sequence[str] | None = None
    """What an attempt that failed had created."""
    deleted_temp: Sequence[str] = ()
    before_children: Sequence[str] | None = None
    """All that was in the workspace when the last step ended, until its children are known to be done."""
    spoiled: Sequence[str] = ()
    """The files that were there already, and that attempts which failed had changed."""
    deleted_prints: Mapping[str, Sequence[int]] = EMPTY
    """The fingerprints of the deleted `temp` files, by which the jobs that read them stay up to date."""
    checkpoint_of: str = ""
    """The command and the inputs for which an unfinished step has saved its work."""


_JOURNAL = Format("journal", Journal)


def read_journal(workspace: str) -> Journal:
    """A journal that is missing or damaged is empty, so that nothing counts as finished. Raises TooNew."""
    try:
        return _JOURNAL.read(journal_path(workspace))
    except (FileNotFoundError, NotADirectoryError, Undecodable):
        return Journal(())


def recall_journal(workspace: str) -> Journal:
    """For a journal that many jobs may ask for. One that cannot be read is empty."""
    try:
        status = os.stat(journal_path(workspace))
        return _recall(workspace, status.st_ino, status.st_ctime_ns, status.st_size)
    except (OSError, TooNew):
        return Journal(())


@functools.lru_cache(maxsize=256)
def _recall(workspace: str, *edition: int) -> Journal:
    return read_journal(workspace)


def enclosing_workspace(folder: str) -> str | None:
    while folder != "/" and not os.path.isdir(os.path.join(folder, FOLDER)):
        folder = os.path.dirname(folder)
    return None if folder == "/" else folder


def write_journal(workspace: str, journal: Journal) -> None:
    replace_file(journal_path(workspace), _JOURNAL.dumps(journal).encode(), 0o666)


def lock(workspace: str, wait: bool) -> IO[bytes]:
    """Held until it is closed. Unless it waits, it raises BlockingIOError if another process has it."""
    file = open(os.path.join(workspace, FOLDER, "lock"), "ab")  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        file.close()
        raise
    except OSError:
        pass  # Lustre may be mounted without locks. The check at submit still holds.
    return file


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
