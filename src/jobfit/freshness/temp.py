"""Which of a workspace's files are `temp` files."""

import fnmatch
import glob
import os
from collections.abc import Collection, Iterable, Sequence

from jobfit.freshness.journal import Entry


def temp_files(steps: Sequence[Entry]) -> set[str]:
    """Returns what the steps' `temp` patterns cover.

    A step's patterns cover only what it wrote itself. Once a later step has changed a file, it is that step's
    result, unless the pattern spells out its name. A file that no step created is never covered.
    """
    created, temp, spelt_out = set[str](), set[str](), set[str]()
    for entry in steps:
        created.update(entry.created)
        own = created.intersection((*entry.created, *entry.outputs))
        spelt_out.difference_update(entry.created)
        spelt_out.update(path for path in own if path in entry.temp or glob.escape(path) in entry.temp)
        temp = (temp - own) | covered(own, entry.temp)
    return temp | spelt_out


def covered(paths: Iterable[str], patterns: Sequence[str]) -> set[str]:
    return {path for path in paths for pattern in patterns if covers(pattern, path)}


def covers(pattern: str, path: str) -> bool:
    """Matches a path against a glob whose wildcards stop at `/`. A folder's pattern covers all in it."""
    parts, wanted = path.split("/"), pattern.split("/")
    return len(parts) >= len(wanted) and all(map(fnmatch.fnmatchcase, parts, wanted))


def may_be_read(path: str, patterns: Collection[str]) -> bool:
    """Tells whether the patterns name a file, or name one whose index it is, as `x.bai` is of `x.bam`."""
    meanings = (
        each for pattern in patterns for each in (pattern, f"{pattern}.*", _with_index_suffix(pattern))
    )
    return any(covers(each, path) for each in meanings)


def _with_index_suffix(pattern: str) -> str:
    stem, suffix = os.path.splitext(pattern)
    return f"{stem}.dict" if suffix in (".fa", ".fasta") else f"{stem}{suffix[:-1]}i" if suffix else pattern
