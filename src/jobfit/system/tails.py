"""Reads the end of a file, such as the last words in a log."""

import os
import stat

from jobfit.system.nfs import fresh_name


def read_tail(path: str, most_bytes: int) -> bytes:
    """Returns the file's last bytes, or none if it cannot be read or is not a plain file."""
    try:
        if not stat.S_ISREG(os.stat(fresh_name(path)).st_mode):  # A named pipe could block for ever.
            return b""
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read(most_bytes)
    except OSError:
        return b""
