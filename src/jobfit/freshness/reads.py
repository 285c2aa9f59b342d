"""Finds what a protocol's step reads, however its command names it."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from jobfit.command.build import possible_files, programs_of
from jobfit.command.paths import is_url, is_within
from jobfit.command.scope import Scope
from jobfit.freshness.journal import Journal, deleted_temp
from jobfit.freshness.signature import neutral_command
from jobfit.model.errors import InputError
from jobfit.system.caller import Caller

_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/", "/opt/", "/dev/", "/proc/", "/sys/")


class Reads(NamedTuple):
    certain: list[str]
    """These are its own scripts and other jobs' results, which count even if they change while it runs."""
    named: list[str]
    matched: list[str]
    """A glob names these, so a new one is a change."""


def reads_of(scope: Scope) -> Reads:
    """Returns the files and folders that the scope's step names, and that exist now."""
    plan, reads = scope.plan, Reads(list(_scripts(scope)), [], [])
    for word in dict.fromkeys(each for text in possible_files(scope) for each in _alternatives(text)):
        if not word or is_url(word):
            continue
        path = _absolute(scope, word)
        if os.path.isfile(path):
            is_result = plan.links and is_within(path, plan.out or "") and not is_within(path, scope.cwd)
            (reads.certain if is_result else reads.named).append(path)
        elif os.path.isdir(path):
            # A folder elsewhere, such as /tmp, changes all the time, and so does one that holds the
            # workspace.
            is_ours = is_within(path, plan.origin) or is_within(path, plan.out or "")
            is_own = is_within(scope.cwd, path) or (scope.cwd != plan.out and is_within(path, scope.cwd))
            reads.named.extend([path] if is_ours and not is_own else [])
        elif glob.has_magic(word):
            pattern = _absolute(
                scope._replace(job=scope.job._replace(workspace=glob.escape(scope.cwd))), word
            )
            reads.matched.extend(filter(os.path.isfile, glob.glob(pattern)))
    reads.named.extend(scope.nested_workspaces)
    return reads


def at_step(scope: Scope, journal: Journal, index: int) -> Scope:
    """Returns the scope in which one of the job's steps ran or will run, given the outputs before it."""
    outputs = [[os.path.join(scope.cwd, path) for path in entry.outputs] for entry in journal.steps[:index]]
    return scope._replace(step_index=index, outputs=outputs, deleted_in=deleted_temp)


def steps_that_name(scope: Scope, journal: Journal, first: int, path: str) -> Iterator[int]:
    """Yields the steps from `first` on whose command may mean this file: by name, prefix, folder or glob."""
    for index in range(first, len(scope.plan.steps)):
        try:
            text = neutral_command(at_step(scope, journal, index)).display
        except InputError:
            yield index
            continue
        words = re.split(r"""[\s'"=<>|;&(),]+""", text.replace(scope.cwd + "/", ""))
        if path in text or any(
            path.startswith((f"{word}.", f"{word}/")) or fnmatch.fnmatchcase(path, word)
            for word in filter(None, (word.removeprefix("./").rstrip("/") for word in words))
        ):
            yield index


def script_folders(caller: Caller) -> tuple[str, ...]:
    """Returns the folders on PATH that belong to the project, or are ~/bin, but hold no environment."""
    folders = map(caller.path, os.get_exec_path(caller.environment))
    own = (f for f in folders if is_within(f, caller.path(".")) or f == caller.with_home("~/bin"))
    return tuple(f for f in own if not (f"{f}/".startswith(_SYSTEM_FOLDERS) or os.path.exists(f"{f}/python")))


def _scripts(scope: Scope) -> Iterator[str]:
    folders = (scope.plan.user_bin, *scope.plan.script_folders)
    for program in programs_of(scope):
        paths = [_absolute(scope, program)] if "/" in program else [f"{f}/{program}" for f in folders if f]
        for path in list(filter(os.path.isfile, paths))[:1]:
            is_own = is_within(path, scope.plan.origin) or not path.startswith(_SYSTEM_FOLDERS)
            if is_own and not is_within(path, scope.cwd):
                yield path


def _absolute(scope: Scope, word: str) -> str:
    return os.path.normpath(
        os.path.join(scope.cwd, os.path.expanduser(word) if word.startswith("~/") else word)
    )


def _alternatives(word: str) -> list[str]:
    """Spells out `a.{x,y}`, as the shell will."""
    found = "," in word and re.fullmatch(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)", word)
    return [word, *(found[1] + each + found[3] for each in found[2].split(","))] if found else [word]
