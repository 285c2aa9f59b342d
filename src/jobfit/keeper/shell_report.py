"""Collects what a shell line tells of its commands, and says which of them fail the step."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from jobfit.formats import shell_events
from jobfit.model.text import on_one_line

_SIGPIPE_CODE = 141
_KILLED_CODES, _DYING_S = (129, 130, 137, 143), 5.0
_LONGEST_COMMAND = 120


class Minded(NamedTuple):
    pid: int
    kind: str
    label: str
    code: int | None = None


class ShellReport:
    def __init__(self) -> None:
        self.minded: dict[int, Minded] = {}
        """The commands in the background and in process substitutions, by their minder's pid."""
        self.taken: set[int] = set()
        self._minders: dict[int, int] = {}
        self._killable_until: dict[int, float] = {}
        self._took: list[int] = []
        self._failed: list[Minded] = []
        self._stopped_at: tuple[list[str], str] | None = None
        self._unread = b""

    def write(self, block: bytes) -> bool:
        *events, self._unread = (self._unread + block).split(b"\0")
        for event in events:
            with contextlib.suppress(ValueError, LookupError):  # Any program may write to the pipe.
                self._take(*os.fsdecode(event).split(" ", 2))
        return True

    def _take(self, event: str = "", number: str = "", rest: str = "") -> None:
        if event == "started":
            of, kind, label = rest.split(" ", 2)
            self._minders[int(of)] = int(number)
            self.minded[int(number)] = Minded(int(number), kind, label)
        elif event == "ended":
            part = self.minded[int(number)] = self.minded[int(number)]._replace(code=int(rest))
            if part.code in _KILLED_CODES and time.monotonic() < self._killable_until.get(part.pid, 0):
                self.taken.add(part.pid)
            elif part.code and not (part.kind == "input" and part.code == _SIGPIPE_CODE):
                self._failed.append(part)
        elif event == "taken":
            self.taken.add(self._minders.get(int(number), int(number)))
        elif event == "killing":
            self._killable_until |= dict.fromkeys(self.unfinished(), time.monotonic() + _DYING_S)
        elif event == "took":
            self._took.append(int(number))
        elif event == "stopped":
            *codes, command = rest.split(" ", int(number))
            self._stopped_at = codes, command

    def failures(self) -> Iterator[Minded]:
        """Yields the commands that have failed, and whose status the line has left alone."""
        took = list(self._took)
        for part in self._failed:
            if part.pid in self.taken:
                continue
            if part.code in took:
                took.remove(part.code)
            else:
                yield part

    def unfinished(self) -> dict[int, Minded]:
        return {pid: part for pid, part in self.minded.items() if part.code is None and pid not in self.taken}

    def where_it_stopped(self, environment: dict[str, str]) -> str | None:
        """Names the command at which `bash -e` ended the line."""
        if not self._stopped_at:
            return None
        from jobfit.model.secrets import mask, secrets_of_environment

        codes, command = self._stopped_at
        command = command.replace(shell_events.LAST_PID, "$!")
        command = re.sub(r"""('?)("?)\$\{_jobfit_\d+_(\w*)(\[@\])?\}\2\$?\1""", r"{\3}", command)
        if (
            command.startswith(("return ", "builtin ")) or "_jobfit_" in command
        ):  # These are not the user's words.
            is_wait = command.startswith('return "$') and self._failed
            return f"`{self._failed[-1].label}` failed" if is_wait else None
        command = on_one_line(mask(command, secrets_of_environment(environment)), _LONGEST_COMMAND)
        part = max((number for number, code in enumerate(codes, 1) if code != "0"), default=len(codes))
        where = f"`{command}`" if part == len(codes) else f"part {part} of the pipe into `{command}`"
        return f"{where} failed, which ends a line under bash -e"
