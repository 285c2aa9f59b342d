"""Tells whether the protocol or the sheet of a submission has been edited since."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator

from jobfit.model.errors import InputError
from jobfit.model.plan import Plan
from jobfit.system.nfs import fresh
from jobfit.system.text_files import read_document

_EXACT = 1 << 32
"""A checksum without this bit is of format 2, which ignored the white space around each line."""


def source_checksums(paths: Iterable[str]) -> dict[str, int]:
    """Hashes what each of these files says, leaving out its comments and layout."""
    return {path: _EXACT | found for path in paths if (found := _checksum(path, _meaning)) is not None}


def edited_source(plan: Plan) -> str | None:
    """Returns the first of the plan's source files that has been edited. One that is gone does not count."""
    for path, known in plan.sources.items():
        if _checksum(path, _meaning if known & _EXACT else _stripped_lines) not in (known & ~_EXACT, None):
            return path
    return None


def _checksum(path: str, parts_of: Callable[[str], Iterator[bytes]]) -> int | None:
    if not os.path.isfile(fresh(path)) or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/")):
        return None
    checksum = 0
    try:
        for part in parts_of(path):
            checksum = zlib.crc32(part, checksum)
    except OSError:
        return None
    return checksum


def _meaning(path: str) -> Iterator[bytes]:
    """Yields all that may matter: what a TOML file says, or the lines of any other file but its notes.

    A `#` with no space after it may begin a header, and any line inside quotes belongs to a cell.
    """
    if table := _as_toml(path):
        yield ascii(table).encode()
        return
    is_quoted = False
    with open(path, "rb") as file:
        for line in file:
            if is_quoted or not (line in (b"\n", b"\r\n") or line.startswith(b"# ")):
                is_quoted ^= bool(line.count(b'"') % 2)
                yield line.rstrip(b"\r\n") + b"\n"


def _as_toml(path: str) -> object:
    import tomli

    try:
        return tomli.loads(read_document(path), parse_float=lambda number: (number,))
    except (InputError, ValueError, RecursionError):
        return None


def _stripped_lines(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from (line + b"\n" for line in map(bytes.strip, file) if line and not line.startswith(b"#"))
