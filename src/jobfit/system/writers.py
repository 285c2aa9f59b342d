"""Finds out whether some process has a file open for writing."""

import fcntl
import os
import signal
import sys

from jobfit.system.mounts import LOCAL_FILE_SYSTEMS, file_system_type


def is_being_written(path: str) -> bool:
    """Tells whether a process has the file open for writing. It knows only of one's own local files."""
    if sys.platform != "linux" or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # Unlike SIGIO, it is ignored.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return file_system_type(os.path.realpath(path)) in LOCAL_FILE_SYSTEMS
    except OSError:
        pass
    return False
