"""On whose behalf jobfit acts. Code below the command line asks this, and not its own process."""

import _thread
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from jobfit.model.errors import InputError
from jobfit.system.context import ProcessContext, own_context
from jobfit.system.processes import read_small, starting_environment

_setting_umask = _thread.allocate_lock()  # `threading` is slow to import.


class Caller(NamedTuple):
    directory: str | None
    """The real path of the current directory, or None if that has been removed."""
    environment: Mapping[str, str]
    umask: int
    context: ProcessContext | None = None
    """Without one, jobs have that of the worker."""

    @property
    def shell_directory(self) -> str:
        """Returns the directory as the shell names it, through the links that a cluster's nodes share."""
        named, real = self.environment.get("PWD", ""), self.path(".")
        return named if os.path.isabs(named) and os.path.realpath(os.path.normpath(named)) == real else real

    def path(self, path: str) -> str:
        """Makes a path absolute. A leading `~` stays, since it is the shell that expands it."""
        if os.path.isabs(path):
            return os.path.normpath(path)
        if self.directory is None:
            raise InputError("the current directory no longer exists. Change to one that does.")
        return os.path.normpath(os.path.join(self.directory, path))

    def with_home(self, path: str) -> str:
        """Expands a leading `~`, for text that no shell has seen."""
        home = self.environment.get("HOME")
        if home is None or path.partition("/")[0] != "~":
            return os.path.expanduser(path)
        return home.rstrip("/") + path[1:] or "/"

    def user_path(self, path: str, folder: str = "") -> str:
        """Expands a leading `~`, and makes the path absolute. A relative one starts at `folder`."""
        return self.path(os.path.join(folder, self.with_home(path)))

    def which(self, program: str) -> str | None:
        """Finds a program as `shutil.which` would, whose import `submit` cannot afford."""
        folders = [""] if "/" in program else os.get_exec_path(self.environment)
        paths = (os.path.join(self.directory or "", folder, program) for folder in folders)
        return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)

    def apply_umask(self, path: str) -> None:
        """Gives what this process has just created the mode that the caller would have given it."""
        if self.umask != _own_umask():
            kept = os.stat(path).st_mode & 0o7000
            os.chmod(path, kept | (0o777 if os.path.isdir(path) else 0o666) & ~self.umask)


NOBODY = Caller("/", {}, 0o077)
"""Stands in where no caller is given. It has no variables, and so the system's default PATH."""


def _own_umask() -> int:
    """Reads this process's umask, if it can without setting it, which other threads would notice."""
    if found := read_small("/proc/self/status").partition(b"\nUmask:")[2]:
        return int(found.split(None, 1)[0], 8)
    with _setting_umask:
        umask = os.umask(0o077)
        os.umask(umask)
    return umask


def this_process() -> Caller:
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        directory = None
    environment = dict(os.environ)
    if "LC_CTYPE" in environment and "LC_CTYPE" not in starting_environment():
        del environment["LC_CTYPE"]  # Python sets it for itself in the C locale.
    return Caller(directory, environment, _own_umask(), own_context())


def visible_gpus(environment: Mapping[str, str]) -> list[str] | None:
    """Returns the cards that CUDA_VISIBLE_DEVICES names, if it is set."""
    text = environment.get("CUDA_VISIBLE_DEVICES")
    text = "" if text == "10000" else text  # HTCondor says so for a slot with no card.
    return None if text is None else re.findall(r"(?:^|,)\s*([0-9]+|(?:GPU|MIG)-[\w/-]+)", text)


def user_folder(caller: Caller, variable: str, default: str) -> str:
    """Finds jobfit's folder under an XDG base directory. The standard says to ignore a relative one."""
    base = caller.environment.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else caller.user_path(f"~/{default}"), "jobfit")
