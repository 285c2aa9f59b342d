"""Turns users' files into text, and reads the small ones whole: protocols, configurations and templates."""

import codecs
import io
import math
import os
from collections.abc import Callable
from typing import IO

from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_TEXT_FILE_BYTES
from jobfit.model.table import Table
from jobfit.system.nfs import fresh

UTF_8, UTF_16, WINDOWS_1252 = "utf_8_sig", "utf_16", "cp1252"
_CHUNK_BYTES = 1 << 20


def encoding_of(file: IO[bytes]) -> str:
    """Names the file's encoding. For damaged text it is `UTF_8`, in which decoding then finds the fault."""
    try:
        for _ in codecs.iterdecode(iter(lambda: file.read(_CHUNK_BYTES), b""), UTF_8):
            pass
        return UTF_8  # Most files end here, before the slow import.
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes  # type: ignore[import-not-found, unused-ignore]
    file.seek(0)
    # The sample ends with a whole line, so that no character is cut in two.
    sample = file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES)
    sample += file.read(len(sample) % 2)
    match = from_bytes(sample, cp_isolation=[UTF_16, WINDOWS_1252], threshold=math.inf).best()
    return match.encoding if match and not sample.startswith(codecs.BOM_UTF8) else UTF_8


def unicode_encoding(file: IO[bytes]) -> str:
    """Names the encoding that a file of commands surely has, since its bytes must not be guessed at."""
    return UTF_16 if encoding_of(file) == UTF_16 else UTF_8


def read_start(path: str, most_bytes: int, directory: str = "") -> bytes:
    try:
        with open(fresh(os.path.join(directory, path)), "rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def read_document(path: str, directory: str = "") -> str:
    data = read_start(path, MAX_TEXT_FILE_BYTES + 1, directory)
    if len(data) > MAX_TEXT_FILE_BYTES:
        limit = MAX_TEXT_FILE_BYTES >> 20
        raise InputError(f"{path} is past the limit of {limit} MiB for a protocol or configuration.")
    try:
        text = data.decode(unicode_encoding(io.BytesIO(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return text if "\n" in text else text.replace("\r", "\n")


def parse_toml(text: str, path: str, parse_float: Callable[[str], object] = float) -> Table:
    import tomli

    try:
        return Table(tomli.loads(text, parse_float=parse_float), path)
    except (ValueError, RecursionError) as error:
        pasted = any(char in text for char in "\xa0\u201c\u201d\u2018\u2019")
        hint = (
            " It holds no-break spaces or curly quotes, as pasted text does; retype them." if pasted else ""
        )
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None
