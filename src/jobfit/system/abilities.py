"""What jobfit needs of the file system that holds its state directory."""

import errno
import fcntl
import os
from collections.abc import Callable

from jobfit.system.files import remove_file

_NOT_OFFERED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


def missing_ability(folder: str) -> str | None:
    """Tries what jobfit needs of a file system in the folder, and names the first thing that fails."""
    path = f"{folder}/probe-{os.urandom(6).hex()}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    trials: dict[str, Callable[[], None]] = {
        "locks": lambda: fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB),
        "hard links": lambda: os.link(path, f"{path}.link"),
        "named pipes": lambda: os.mkfifo(f"{path}.pipe", 0o600),
    }
    try:
        for name, trial in trials.items():
            try:
                trial()
            except OSError as error:
                if error.errno in _NOT_OFFERED:
                    return name
                raise
        return None
    finally:
        os.close(descriptor)
        for suffix in ("", ".link", ".pipe"):
            remove_file(path + suffix)
