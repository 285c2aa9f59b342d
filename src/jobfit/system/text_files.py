"""Reads a small file that a person wrote: a protocol or a configuration."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable

from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_DOCUMENT_BYTES
from jobfit.model.table import Table


def read_start(path: str, most_bytes: int, directory: str = "") -> bytes:
    try:
        with open(os.path.join(directory, path), "rb") as file:
            return file.read(most_bytes)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def read_document(path: str, directory: str = "") -> str:
    data = read_start(path, MAX_DOCUMENT_BYTES + 1, directory)
    if len(data) > MAX_DOCUMENT_BYTES:
        limit = MAX_DOCUMENT_BYTES >> 20
        raise InputError(f"{path} is past the limit of {limit} MiB for a protocol or configuration.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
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
