"""Tells whether the protocol or the sheet of a submission has been edited since."""

import os
import zlib
from collections.abc import Iterable

from jobfit.model.plan import Plan


def editions(paths: Iterable[str]) -> dict[str, int]:
    return {path: edition for path in paths if (edition := _edition(path)) is not None}


def edited_source(plan: Plan) -> str | None:
    """A file that is gone has not been mended."""
    return next((path for path, known in plan.sources.items() if _edition(path) not in (known, None)), None)


def _edition(path: str) -> int | None:
    """Blank lines and comments do not count."""
    if not os.path.isfile(path) or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/")):
        return None
    checksum = 0
    try:
        with open(path, "rb") as file:
            for line in filter(None, map(bytes.strip, file)):
                checksum = checksum if line.startswith(b"#") else zlib.crc32(line + b"\n", checksum)
    except OSError:
        return None
    return checksum
