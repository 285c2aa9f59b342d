"""On whose behalf jobfit acts. Code below the command line asks this, and not its own process."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from jobfit.model.errors import InputError
from jobfit.system.processes import starting_environment


class Caller(NamedTuple):
    directory: str | None
    """The real path of the current directory, or None if that has been removed."""
    environment: Mapping[str, str]
    umask: int

    @property
    def shell_directory(self) -> str:
        """The directory as the shell names it: through its links, which on a cluster are what nodes share."""
        named, real = self.environment.get("PWD", ""), self.path(".")
        return named if os.path.isabs(named) and os.path.realpath(os.path.normpath(named)) == real else real

    def path(self, path: str) -> str:
        """An absolute path. A leading `~` stays, since it is the shell that expands it."""
        if os.path.isabs(path):
            return os.path.normpath(path)
        if self.directory is None:
            raise InputError("the current directory no longer exists. Change to one that does.")
        return os.path.normpath(os.path.join(self.directory, path))

    def user_path(self, path: str) -> str:
        """As `path`, for text that no shell has seen."""
        home = self.environment.get("HOME")
        at_home = home is not None and path.partition("/")[0] == "~"
        return self.path(f"{home}/{path[1:]}" if at_home else os.path.expanduser(path))

    def which(self, program: str) -> str | None:
        import shutil

        folders = (self.path(folder) for folder in os.get_exec_path(self.environment) if self._has(folder))
        return shutil.which(self.path(program) if "/" in program else program, path=os.pathsep.join(folders))

    def _has(self, path: str) -> bool:
        return self.directory is not None or os.path.isabs(path)


def this_process() -> Caller:
    umask = os.umask(0o077)
    os.umask(umask)
    try:
        directory = os.getcwd()
    except FileNotFoundError:
        directory = None
    environment = dict(os.environ)
    if "LC_CTYPE" in environment and "LC_CTYPE" not in starting_environment():
        del environment["LC_CTYPE"]  # Python sets it for itself in the C locale.
    return Caller(directory, environment, umask)


def user_folder(caller: Caller, variable: str, default: str) -> str:
    """jobfit's folder under an XDG base directory. The standard says to ignore a relative one."""
    base = caller.environment.get(variable, "")
    return os.path.join(base if os.path.isabs(base) else caller.user_path(f"~/{default}"), "jobfit")
