"""Sorts the processes that outlive a step's command into unfinished work and helpers.

Bash does not wait for `>(gzip > out.gz)`. Such a process is told from a helper by how a shell starts it: it
reads from a pipe, stays in its session, and does not ignore the keyboard's signals, as one after `&` does.
"""

import os
import signal
from typing import NamedTuple

from jobfit.model.text import first_few
from jobfit.system.process_tree import children_of
from jobfit.system.processes import open_files, read_small, stat_fields

_SHELLS = (b"bash", b"zsh", b"ksh", b"sh")
_KEYBOARD = 1 << signal.SIGINT - 1 | 1 << signal.SIGQUIT - 1
_MOST_NAMES = 3


class Stragglers(NamedTuple):
    pipes: dict[int, str]
    """The pipe that each working process reads from."""
    in_the_way: list[int]
    """These helpers hold a pipe open whose end the work is waiting for."""


def find_stragglers(known: dict[int, str]) -> Stragglers:
    """Call it once the command has ended, when they have become this process's children.

    `known` is the work that the last look found, which stays work when it turns into another program. One
    that has left the session since was a daemon that was only just starting.
    """
    pipes = {
        pid: (known.get(pid) or _substitutions_pipe(pid)) if _is_in_session(pid) else None
        for pid in children_of(os.getpid())
    }
    working = {pid: pipe for pid, pipe in pipes.items() if pipe}
    awaited = set(working.values())
    helpers = [pid for pid, pipe in pipes.items() if awaited and not pipe]
    for pid in helpers:
        helpers += children_of(pid)
    return Stragglers(working, [pid for pid in helpers if awaited & open_files(pid)])


def names_of(pids: list[int]) -> str:
    names = sorted({os.fsdecode(read_small(f"/proc/{pid}/comm")).strip() or "a process" for pid in pids})
    return first_few(names, _MOST_NAMES)


def _is_in_session(pid: int) -> bool:
    return stat_fields(pid)[3:4] == [b"%d" % os.getsid(0)]


def _substitutions_pipe(pid: int) -> str | None:
    try:
        source, program = (os.readlink(f"/proc/{pid}/{name}") for name in ("fd/0", "exe"))
        is_attached = int(stat_fields(pid)[30]) & _KEYBOARD != _KEYBOARD
    except (OSError, IndexError):
        return None
    if not (source.startswith("pipe:") and is_attached):
        return None
    # A shell tells each program that it starts the path of that very program.
    started_as = (b"\0" + read_small(f"/proc/{pid}/environ")).partition(b"\0_=")[2].partition(b"\0")[0]
    words = map(os.path.basename, read_small(f"/proc/{pid}/cmdline").split(b"\0")[:3])
    is_from_shell = os.path.basename(os.fsencode(program)) in _SHELLS or os.path.basename(started_as) in words
    return source if is_from_shell else None
