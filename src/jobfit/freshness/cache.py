"""What `--cache` remembers of plain commands, in the state directory.

    attempts/K/JOB.SERIAL.cached   a run's entry, beside its logs and its result
    cache/keys/KEY                 a link to the entry of the latest job that ran that command or was skipped
    cache/files/HASH               which command last wrote a file
    cache/emptied/HASH             when a file that commands append to was last found empty
    cache/reads/                   the large parts of footprints

A skipped job gets hard links to all the files of the run, under the serial 0. So an entry lasts until `clean`
removes the last job that has used it, and no log outlives its jobs.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from jobfit.formats.codec import Format
from jobfit.freshness.footprint import Footprint, Inputs
from jobfit.model.plan import EMPTY
from jobfit.system.files import remove_file, replace_file
from jobfit.system.nfs import fresh

_ENTRY = ".cached"


class CacheEntry(NamedTuple):
    """A run of a command that succeeded."""

    key: str
    template: str
    batch: float
    """When its batch was submitted."""
    job: int
    command: str
    cwd: str
    host: str
    finished_at: float
    reason: str
    """Why it ran."""
    footprint: Footprint
    outputs: Inputs
    """How it left the files that it wrote or removed."""
    appended: Mapping[str, Sequence[int]] = EMPTY
    """For a file that it only added to: where its text begins and ends, and a checksum of that."""
    suffixes: Sequence[str] = ()
    """Those of its logs and its result, beside its record."""
    accepted: Inputs = Inputs()
    """How the changed inputs were when `--accept` passed over them."""
    glanced: Sequence[str] = ()
    """The files that it came across in a listing and asked about, but never opened."""

    @property
    def written(self) -> list[str]:
        return [*self.outputs.files, *self.outputs.links, *self.outputs.sizes, *self.appended]


class Writer(NamedTuple):
    """The command that last wrote a file."""

    key: str
    template: str
    has_appended: bool
    batches: Sequence[float]
    """The latest batches in which any command wrote it, in order."""


ENTRY, WRITER = Format("cache entry", CacheEntry), Format("cached file", Writer)


def parts_in(root: str) -> str:
    return f"{root}/cache/reads"


def note_on(root: str, path: str, folder: str = "files") -> str:
    """Returns where the cache keeps a note about one of the user's files."""
    return f"{root}/cache/{folder}/{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}"


def entry_at(record: str) -> CacheEntry | None:
    return ENTRY.read_or_none(record + _ENTRY)


def record_for(root: str, key: str) -> str:
    """Returns the record beside which the command's entry lies, if it has one."""
    return os.path.realpath(fresh(f"{root}/cache/keys/{key}")).removesuffix(_ENTRY)


def last_writer(root: str, path: str) -> Writer | None:
    return WRITER.read_or_none(note_on(root, os.path.realpath(path)))


def writer_of(root: str, path: str) -> CacheEntry | None:
    """Returns the run that last wrote this file. Of very many files, only their folders have a note."""
    path = folder = os.path.realpath(path)
    while folder != "/":
        writer = last_writer(root, folder)
        if writer and (entry := entry_at(record_for(root, writer.key))) and path in entry.written:
            return entry
        folder = os.path.dirname(folder)
    return None


def save_entry(root: str, record: str, entry: CacheEntry) -> None:
    replace_file(record + _ENTRY, ENTRY.dumps(entry).encode())
    _point_to(root, record, entry.key)


def hand_on(root: str, entry: CacheEntry, record: str, heir: str) -> bool:
    """Puts a run's entry, logs and result beside another record. Returns False if any of them is gone."""
    try:
        os.makedirs(os.path.dirname(heir), 0o700, exist_ok=True)
        for suffix in entry.suffixes if heir != record else ():
            remove_file(heir + suffix)
            os.link(record + suffix, heir + suffix, follow_symlinks=False)
        save_entry(root, heir, entry)
    except OSError:
        return False
    return True


def unused_files(root: str, before: float) -> Iterator[os.DirEntry[str]]:
    """Yields what no entry needs any more. What is newer than `before` may be about to get one."""
    used: set[str] = set()
    for link in _files(root, "keys"):
        if not os.path.exists(fresh(os.path.realpath(link.path))):
            yield link
        elif entry := ENTRY.read_or_none(link.path):
            used.update(os.path.basename(note_on(root, path)) for path in entry.written)
            used.update(f"{name}.json" for name in (*entry.footprint.parts, entry.footprint.software))
    for folder in ("files", "emptied", "reads"):
        for file in (file for file in _files(root, folder) if file.name not in used):
            with contextlib.suppress(FileNotFoundError):
                yield from [file] if file.stat().st_mtime < before else []


def _point_to(root: str, record: str, key: str) -> None:
    os.makedirs(folder := f"{root}/cache/keys", 0o700, exist_ok=True)
    os.symlink(os.path.relpath(record + _ENTRY, folder), draft := f"{folder}/{os.urandom(6).hex()}.draft")
    os.replace(draft, f"{folder}/{key}")


def _files(root: str, folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(f"{root}/cache/{folder}"))
    except FileNotFoundError:
        return []
