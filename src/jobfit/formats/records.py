"""The record of an attempt: the truth about what ran.

A record is a file of JSON lines. The first line is created exclusively, so an attempt has one winner, and
that is the only fence against running twice. The winner is a keeper, which writes a `start` line and later
appends an `exit` line, or someone who wants the attempt never to run, who writes a `void` line. (A keeper
that the system allows no process appends one too.) A line that is torn or garbled counts as absent. The exit
line goes into a block that is already allocated, so it is usually written even on a full disk.

Beside RECORD lie RECORD.out and RECORD.err (the logs, unless empty), RECORD.use (the latest measurement), and
RECORD.stop, RECORD.pause and RECORD.suspend, which the keeper obeys when it is nudged and otherwise at its
next sample. A user pauses, and the memory guard suspends. RECORD.waits is the lock that `waits` describes.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from jobfit.formats.codec import Format, Undecodable, decode, from_json, to_json
from jobfit.model.resources import Resources, Usage
from jobfit.model.states import BackendName
from jobfit.system.files import create_exclusively, remove_file, replace_file
from jobfit.system.nfs import fresh_name
from jobfit.system.processes import Identity
from jobfit.system.signals import NUDGE

STDOUT, STDERR = ".out", ".err"
BEAT_S = 60.0
LEFTOVERS_REMEDY = 'To end what is left instead, give --leftovers end, or leftovers = "end" in the step'
_USE, _STOP, _PAUSE, _SUSPEND = ".use", ".stop", ".pause", ".suspend"

StopCause = Literal["killed", "timeout", "out-of-memory", "terminated"]
"""Why a keeper ended an attempt. `terminated`: the system or a scheduler signalled the keeper."""
MemoryEvidence = Literal["cgroup", "kernel", "log"]
"""`cgroup`: the kernel killed a process in the attempt's own cgroup. `kernel`: it killed one nearby."""
VoidCause = Literal["killed", "withdrawn", "moved"]
"""`withdrawn`: the step runs as a later attempt. `moved`: the job now belongs to the voiding host."""


class Start(NamedTuple):
    host: str
    boot: str
    pid: int
    pid_started: int
    at: float
    step_index: int
    grant: Sequence[int]
    """Millicpus, memory bytes and disk bytes."""
    cluster_id: str | None = None
    local: bool = False
    """Its keeper belongs to the worker of the job's own host, not to a cluster job or a pilot."""
    submitted_at: float | None = None
    """When its batch was submitted. It tells this job from one with its id in a queue that was removed."""

    @property
    def backend(self) -> BackendName:
        return "local" if self.local else "batch"

    @property
    def granted(self) -> Resources:
        return decode(Resources, self.grant)

    @property
    def keeper(self) -> Identity:
        return Identity(self.boot, self.pid, self.pid_started)


class Exit(NamedTuple):
    at: float
    duration_s: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    stop: StopCause | None = None
    error: str | None = None
    """Why the command could not be started, or its results not be recorded."""
    skipped: bool = False
    memory_evidence: MemoryEvidence | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    virtual_bytes: int | None = None
    outputs: Sequence[str] = ()
    """The files that the step made, relative to the workspace."""
    mean_bytes: int | None = None
    note: str | None = None
    """A warning for the user, which is shown even if the step succeeded."""
    signalled: Literal["caught", "uncaught"] | None = None
    """Whether it had a handler, if it was sent its checkpoint's signal or a scheduler's warning."""
    cause: str | None = None
    """Which of the step's commands gave the exit code, or why the step was ended."""
    needs_freedom: bool = False
    """It was ended because it cannot do its work while it is observed. `error` says why."""

    @property
    def used(self) -> Usage:
        return Usage(self.cpus, self.memory_bytes, self.disk_bytes, self.virtual_bytes)

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.stop and not self.error


class Void(NamedTuple):
    cause: VoidCause
    host: str
    at: float


class Record(NamedTuple):
    """The lines of one record. With nothing set, the file is there but cannot be read."""

    start: Start | None = None
    exit: Exit | None = None
    void: Void | None = None


class LiveUse(NamedTuple):
    cpus: float
    memory_bytes: int
    peak_bytes: int
    disk_bytes: int
    waits: bool = False
    """The step is waiting for other jobs (see `waits`)."""
    paused: bool = False
    suspended: bool = False
    idle: bool = False
    """Of late it has used next to no CPU, and has read and written next to nothing."""
    leftovers: str | None = None
    """Its command has ended, and it waits for these programs."""


_EVENTS: dict[str, Format[Any]] = {
    "start": Format("record", Start),
    "exit": Format("record", Exit),
    "void": Format("record", Void),
}
_LIVE_USE = Format("measurement", LiveUse)
_SUSPENSION = Format("suspension", Identity)


def encode(event: Start | Exit | Void) -> bytes:
    name = type(event).__name__.lower()
    fields: dict[str, Any] = {"event": name, "version": _EVENTS[name].version}
    defaults = event._field_defaults
    # An event is flat, so this follows the codec's rules at a fraction of its cost.
    for field, value in zip(event._fields, event):  # noqa: B905
        if field not in defaults or value != defaults[field]:
            fields[field] = value
    return to_json(fields).encode() + b"\n"


def void_attempt(record: str, cause: VoidCause, host: str) -> bool:
    """Creates an attempt's record so that it never runs. Returns False if the record exists already."""
    descriptor = create_exclusively(record, encode(Void(cause, host, time.time())))
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is not None


def read_record(record: str) -> Record | None:
    """Reads a record. Returns None if this host sees no such file."""
    try:
        with open(fresh_name(record), "rb") as file:
            lines = file.read().split(b"\n")
    except FileNotFoundError:
        return None
    events: dict[str, Any] = {}
    for line in filter(None, lines):
        with contextlib.suppress(Undecodable, KeyError, TypeError):
            fields = from_json(line)
            events[fields["event"]] = _EVENTS[fields["event"]].from_fields(fields, record)
    return Record(**events)


def nudge(record: str, signal_number: int = NUDGE) -> None:
    """Has its keeper look at the files beside it now. A keeper on another machine is left alone."""
    if (found := read_record(record)) and found.start and not found.exit:
        found.start.keeper.send(signal_number)


def kill_attempt(record: str, cause: VoidCause, host: str) -> None:
    """Keeps an attempt from starting, or tells its keeper to end it if it has started."""
    if os.path.exists(record) or not void_attempt(record, cause, host):
        request_stop(record, "killed")
        nudge(record)


def request_stop(record: str, cause: StopCause) -> None:
    """Writes the file that tells the keeper to end the step. For a kill it is empty, to fit a full disk."""
    if cause == "killed":
        os.close(os.open(record + _STOP, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    elif (descriptor := create_exclusively(record + _STOP, cause.encode())) is not None:
        os.close(descriptor)


def requested_stop(record: str) -> StopCause | None:
    if not os.access(fresh_name(record + _STOP), os.F_OK):
        return None
    causes: dict[bytes, StopCause] = {b"out-of-memory": "out-of-memory", b"terminated": "terminated"}
    with open(record + _STOP, "rb") as file:
        return causes.get(file.read(), "killed")


def request_pause(record: str, paused: bool) -> None:
    if paused:
        replace_file(record + _PAUSE, b"")
    else:
        remove_file(record + _PAUSE)


def pause_is_requested(record: str) -> bool:
    return os.access(record + _PAUSE, os.F_OK)


def request_suspension(record: str, guard: Identity | None) -> None:
    """Suspends the step for as long as the process `guard` lives, or with None lets it go on."""
    if guard:
        replace_file(record + _SUSPEND, _SUSPENSION.dumps(guard).encode())
    else:
        remove_file(record + _SUSPEND)


def suspension_is_requested(record: str) -> bool:
    guard = os.access(record + _SUSPEND, os.F_OK) and _SUSPENSION.read_or_none(record + _SUSPEND)
    return bool(guard and guard.is_alive())


def write_use(record: str, use: LiveUse) -> None:
    replace_file(record + _USE, _LIVE_USE.dumps(use).encode())


def read_use(record: str) -> LiveUse | None:
    return _LIVE_USE.read_or_none(record + _USE)


def end_for_keeper(record: str) -> Exit:
    """Writes the exit line of a keeper that is gone, so that every host learns of it."""
    with open(record, "ab") as file:
        file.write(b"\n" + encode(ending := Exit(time.time(), stop="terminated")))
    return ending


def silence_s(record: str) -> float:
    """Returns how long ago its keeper last wrote anything. One that lives does so every `BEAT_S`."""
    times = []
    for path in (record, fresh_name(record + _USE)):
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:  # NFS looks afresh on opening.
            times.append(os.fstat(file.fileno()).st_mtime)
    return time.time() - max(times) if times else 0.0


def remove_use(record: str) -> None:
    remove_file(record + _USE)
