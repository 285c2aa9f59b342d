"""Paths that users give: made absolute, checked, and kept inside their folder."""

import functools
import os
import re
import sys

from jobfit.model.errors import InputError
from jobfit.model.plan import Step
from jobfit.system.nfs import fresh

_MAX_NAME_BYTES = 255
_OWN_STREAMS = ("/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/tty")


def is_url(text: str) -> bool:
    return "://" in text and re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text) is not None


def expand_home(path: str, base: str, home: str | None) -> str:
    """Expands a leading `~`, unless `base` holds a file of that very name."""
    if not path.startswith("~") or os.path.lexists(os.path.join(base, path)):
        return path
    is_own = path.partition("/")[0] == "~"
    return home.rstrip("/") + (path[1:] or "/") if home and is_own else os.path.expanduser(path)


def absolute(path: str, base: str, home: str | None) -> str:
    if is_url(path):
        return path
    path = expand_home(path, base, home)
    whole = os.path.join(base, path)
    tidy = os.path.normpath(whole)
    # After a symbolic link, `..` is not the folder that the text suggests.
    if ".." in path and os.path.realpath(tidy) != os.path.realpath(whole):
        return whole
    return tidy


def inside(folder: str, path: str, written: str) -> str:
    whole = os.path.normpath(os.path.join(folder, path))
    if not is_within(whole, folder):
        raise InputError(f"{written} leads out of its folder. Give a relative path without '..'.")
    return whole


def is_within(path: str, folder: str) -> bool:
    return bool(path) and f"{path}/".startswith(_as_prefix(folder))


@functools.lru_cache(maxsize=256)
def _as_prefix(folder: str) -> str:
    return os.path.join(os.path.normpath(folder), "")


def index_files(prefix: str) -> list[str]:
    """Finds the files of an index that aligners name by its prefix: `hg38` for `hg38.1.bt2` and so on."""
    import glob

    return sorted(glob.glob(glob.escape(fresh(prefix)) + ".*"))


def is_own_stream(path: str) -> bool:
    """Whether the path means a stream of this process, as `<(...)` gives. A job could not open it."""
    return path.startswith(("/dev/fd/", "/proc/self/")) or path in _OWN_STREAMS


def check_exists(path: str, what: str) -> None:
    if is_url(path):
        return
    if is_own_stream(path):
        raise InputError(
            f"{what}: {path} is a stream of this command, which a job does not share. Name a file."
        )
    try:
        os.stat(fresh(path))
    except OSError as error:
        hint = " Write paths with '/'." if "\\" in path else ""
        raise InputError(f"{what}: cannot find {path}: {error.strerror}.{hint}") from None


def folder_name(name: str) -> str:
    """Makes a job's name safe for a folder. It never starts with a dot, as jobfit's own folders do."""
    if "/" in name or name.startswith(".") or not name.isprintable():
        name = re.sub(r"^\.|[/\x00-\x1f\x7f-\x9f\ud800-\udfff]", "_", name)
    if len(name) > _MAX_NAME_BYTES // 4 and len(encoded := name.encode()) > _MAX_NAME_BYTES:
        import zlib

        name = f"{encoded[:200].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"
    return name or "_"


def same_file_key(path: str) -> str:
    """Returns one key for all the paths that this platform's usual file system does not tell apart."""
    is_wsl = "microsoft" in os.uname().release.lower()  # Its projects are often on a drive of Windows.
    return path.casefold() if sys.platform == "darwin" or is_wsl else path


def locate_environments(step: Step, base: str, home: str | None) -> Step:
    """Makes the paths of a step's software absolute. A conda environment with no `/` is a name."""

    def locate(path: str | None) -> str | None:
        return absolute(path, base, home) if path and not path.startswith("{") else path

    return step._replace(
        conda=locate(step.conda) if "/" in (step.conda or "") else step.conda,
        venv=locate(step.venv),
        container=locate(step.container),
    )
