"""A long file of lines (a sheet, a command file or a job list) that is read more than once, never whole."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO

from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_JOBS, MAX_LIST_BYTES
from jobfit.system.nfs import fresh
from jobfit.system.text_files import unicode_encoding

_CHUNK_BYTES = 1 << 20
_IN_MEMORY_BYTES = 16 << 20
_MAX_LINE_LENGTH = 4 << 20


def check_job_count(count: int, what: str) -> None:
    if count > MAX_JOBS:
        raise InputError(f"{what} past the limit of {MAX_JOBS:,} jobs in a submission. Split it up.")


def check_list_size(size: int, name: str) -> None:
    if size > MAX_LIST_BYTES:
        raise InputError(
            f"{name} is past the limit of {MAX_LIST_BYTES >> 20} MiB for a sheet or command file."
        )


class ListFile:
    """A private copy of a list, so that a pipe can be read twice and a file cannot change meanwhile."""

    def __init__(self, name: str, chunks: Iterable[bytes], folder: str) -> None:
        self.name = name
        self.folder = folder
        """Where the relative paths in the file start."""
        self._data = bytearray()
        self._spool: IO[bytes] | None = None
        size = 0
        try:
            for chunk in chunks:
                size += len(chunk)
                check_list_size(size, name)
                if size > _IN_MEMORY_BYTES:
                    self._spill(chunk)
                else:
                    self._data += chunk
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}.") from None
        self.head = bytes(self._data[:8])

    @classmethod
    def read(cls, path: str, directory: str) -> ListFile:
        """Reads the file at `path`, which is relative to `directory`, or standard input for `-`."""
        whole = fresh(os.path.join(directory, path))
        is_stream = path == "-" or path.startswith(("/dev/fd/", "/dev/stdin")) or not os.path.isfile(whole)
        folder = directory if is_stream else os.path.dirname(os.path.normpath(whole))
        return cls("standard input" if path == "-" else path, _chunks(path, directory), folder)

    def _spill(self, chunk: bytes) -> None:
        if not self._spool:
            import tempfile

            self._spool = tempfile.NamedTemporaryFile(prefix="jobfit-")  # noqa: SIM115 (lives as long as this)
            self._spool.write(self._data)
        self._spool.write(chunk)
        self._spool.flush()

    def open(self) -> IO[bytes]:
        return open(self._spool.name, "rb") if self._spool else io.BytesIO(self._data)

    def lines(self, encoding: str, errors: str = "strict") -> Iterator[str]:
        """Yields the lines with their endings, which may be LF, CRLF or CR."""
        with io.TextIOWrapper(self.open(), encoding, errors, newline="") as text:
            try:
                for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE_LENGTH), ""), 1):
                    if "\0" in line:
                        raise self.error(number, "this holds a NUL byte. Save it as UTF-8 text.")
                    if len(line) == _MAX_LINE_LENGTH:
                        raise self.error(number, "this is past the limit of 4 MiB for one line.")
                    yield line
            except UnicodeError:
                problem = "is damaged, or is not text in a known encoding"
                raise InputError(f"{self.name} {problem}. Save it as UTF-8.") from None

    def error(self, line_number: int, problem: object) -> InputError:
        return InputError(f"{self.name}, line {line_number}: {problem}")

    def line_feeds(self) -> int:
        with self.open() as file:
            return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""))

    def entries(self, with_comments: bool = False) -> Iterator[tuple[int, str]]:
        """Yields the numbered lines that are not blank. Bytes that are not UTF-8 are kept."""
        for number, line in enumerate(self.lines(self._command_encoding, "surrogateescape"), 1):
            if (first := line.lstrip()[:1]) and (first != "#" or with_comments):
                yield number, line.rstrip("\r\n")

    @cached_property
    def _command_encoding(self) -> str:
        with self.open() as file:
            return unicode_encoding(file)


def _chunks(path: str, directory: str) -> Iterator[bytes]:
    with open(0 if path == "-" else os.path.join(directory, path), "rb", closefd=path != "-") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            check_list_size(status.st_size, path)
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
