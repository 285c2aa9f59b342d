"""Runs one attempt: win its record, start the command, watch it, end every descendant, record the exit."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import Literal

from jobfit.formats import records
from jobfit.formats.orders import Order
from jobfit.formats.records import Exit, LiveUse, Record, Start, StopCause, Void
from jobfit.formats.waits import WAITS, is_waiting
from jobfit.keeper.bookkeeping import Workspace
from jobfit.keeper.evidence import KernelKills, memory_evidence
from jobfit.keeper.launch import CannotStart, Launcher, OutOfProcesses, enter_directory
from jobfit.keeper.meter import FIRST_SAMPLE_S, Meter
from jobfit.keeper.stragglers import find_stragglers, names_of
from jobfit.keeper.streams import Log, Streams, discard_spares
from jobfit.model.resources import Usage
from jobfit.system.files import create_exclusively, remove_file, replace_file, write_all
from jobfit.system.process_tree import own_tree
from jobfit.system.processes import HAS_PROC, identify, send_signal
from jobfit.system.signals import ENDINGS, NUDGE, WARNINGS, SignalPipe, has_handler

_LINGER_S = 1.0  # A helper that has been told to leave may need a moment.
_PUBLISH_INTERVAL_S = 0.5
_FULL_DISK_RETRY_S = 1.0
_LEFT_RUNNING = "ended what the command left in the background ({}). To let it finish, add `wait`"
_TAKEN_AS_FINISHED = (
    "it exited with 0 after its checkpoint signal, so it counts as finished."
    " A step that has only saved its work must exit with another code"
)
_REFUSED = (
    "the system did not let it have its submitter's {}."
    " For a worker that can give that, run `jobfit worker --stop` and submit from the same shell"
)


class Keeper:
    """Owns this process: its signals, its children, its working directory and its umask."""

    def __init__(self, report_use: Callable[[LiveUse], None] = lambda use: None) -> None:
        self.signals = SignalPipe((signal.SIGCHLD, NUDGE, *ENDINGS))
        self.tree = own_tree()
        self.kernel_kills = KernelKills()
        self.report_use = report_use
        self.terminated = False
        self.pass_on: Callable[[int], bool] | None = None
        """While a command runs, this hands it a signal, and says whether it had a handler."""
        self.spare_logs: dict[str, Log] = {}
        self._identity = identify(os.getpid())

    def run(self, order: Order, cluster_id: str | None = None) -> Record | None:
        """None if someone else won it. Raises OSError, having run nothing, if it can't be recorded."""
        grant = (order.grant.millicpus, order.grant.memory_bytes, order.grant.disk_bytes)
        where = (cluster_id, order.local, order.submitted_at)
        start = Start(order.host, *self._identity, time.time(), order.step_index, grant, *where)
        descriptor = create_exclusively(order.record, records.encode(start))
        if descriptor is None:
            return None
        ending: Exit | Void
        try:
            ending = _Attempt(self, order, start.at).run()
        except OutOfProcesses:
            ending = Void("withdrawn", order.host, time.time())
        self._append(descriptor, records.encode(ending))
        return Record(start, ending) if isinstance(ending, Exit) else Record(start, void=ending)

    def tidy(self) -> None:
        """Removes the spare logs, once no further attempt is in hand."""
        discard_spares(self.spare_logs)

    def wait(self, timeout_s: float) -> bytes:
        arrived = self.signals.wait(timeout_s)
        for number in ENDINGS:
            if number in arrived and not (number in WARNINGS and self.pass_on and self.pass_on(number)):
                self.terminated = True
        return arrived

    def _append(self, descriptor: int, line: bytes) -> None:
        """The result exists nowhere else, so wait for room on the disk."""
        while True:
            try:
                write_all(descriptor, line)
                break
            except OSError:
                if self.terminated:
                    break
                line = b"\n" + line.lstrip()  # ends what a partial write left
                self.wait(_FULL_DISK_RETRY_S)
        with contextlib.suppress(OSError):
            os.close(descriptor)


class _Attempt:
    def __init__(self, keeper: Keeper, order: Order, started_at: float) -> None:
        self._keeper = keeper
        self._order = order
        self._started_at = started_at
        self._began = time.monotonic()
        self._meter = Meter(keeper.tree, order)
        self._streams = Streams(order, keeper.spare_logs)
        self._workspace: Workspace | None = None
        self._record = order.record
        """The files beside the record are reached by this path, which holds if their folder is moved."""
        self._folder: int | None = None
        self._notes: dict[str, str] = {}
        self._pid = 0
        self._status: int | None = None
        self._command_ended_at = 0.0
        self._substitutions: dict[int, str] = {}
        self._has_children = False
        self._stop: StopCause | None = None
        self._signalled: Literal["caught", "uncaught"] | None = None
        self._paused_at: float | None = None
        self._paused_s = 0.0
        self._waits = self._was_nudged = self._is_paused = self._is_suspended = False
        self._reported: LiveUse | None = None
        self._published: LiveUse | None = None
        self._published_at = self._began

    def run(self) -> Exit:
        os.umask(self._order.umask)
        self._keeper.kernel_kills.begin_attempt()
        try:
            return self._run_step()
        except CannotStart as error:
            return self._ending(error=str(error))
        except OSError as error:
            return self._ending(error=f"cannot use {error.filename or 'a file'}: {error.strerror}")
        except (RecursionError, MemoryError) as error:
            return self._ending(error=f"its keeper could not look after it: {error!r}")
        finally:
            self._streams.close()
            if self._workspace:
                self._workspace.close()
            if self._published:
                records.remove_use(self._record)
            if self._order.script:
                remove_file(self._record + ".sh")
            if self._was_nudged:
                remove_file(self._record + WAITS)
                records.request_suspension(self._record, None)
            if self._folder is not None:
                os.close(self._folder)
            os.chdir("/")

    def _run_step(self) -> Exit:
        order = self._order
        if order.workspace:
            self._workspace = Workspace(order)
        enter_directory(order.cwd)
        if self._should_skip() or self._stop:
            return self._ending(skipped=not self._stop)
        for path in order.required_files:
            if not os.path.exists(path):
                raise CannotStart(f"the input {path} does not exist")
        if self._workspace:
            self._workspace.begin()
        self._streams.open()
        argv = order.argv
        if order.script:
            replace_file(order.record + ".sh", os.fsencode(order.script))
            argv = [*argv, order.record + ".sh"]
        code = self._run_command(argv, self._streams.descriptors, order.fallback)
        for path in self._streams.removed_files():
            self._notes[path] = f"{path} was removed or replaced while it was being written"
        self._streams.close()
        ending = self._ending()._replace(
            exit_code=code if code >= 0 else None, signal=-code if code < 0 else None
        )
        if not code and order.checkpoint and self._signalled:
            self._notes["checkpoint"] = _TAKEN_AS_FINISHED
            ending = ending._replace(note="; ".join(self._notes.values()))
        if code and not self._stop:
            log = order.stderr or order.record + records.STDERR
            ending = ending._replace(memory_evidence=memory_evidence(self._keeper.kernel_kills, log))
        if self._workspace and not self._workspace.is_intact():
            why = f"its workspace {order.workspace} was removed or replaced while it ran. Resume it"
            return ending._replace(error=why)
        if self._workspace:
            outputs, growth_bytes = self._workspace.finish(ending.succeeded)
            self._meter.count_disk(growth_bytes)
            ending = ending._replace(outputs=outputs, disk_bytes=self._meter.disk_bytes)
        return ending

    def _should_skip(self) -> bool:
        order = self._order
        if self._workspace and self._workspace.holds_failed_attempt():
            return False
        if order.skip_path and os.path.exists(order.skip_path):
            return True
        if not order.skip_argv:
            return False
        with open(os.devnull, "r+b") as nothing:
            return self._run_command(order.skip_argv, [nothing.fileno()] * 3) == 0

    def _ending(self, error: str | None = None, skipped: bool = False) -> Exit:
        elapsed_s = time.monotonic() - self._began
        duration_s = elapsed_s - self._paused_s
        used = self._meter.total(duration_s) if self._pid else Usage()
        at = max(
            time.time(), self._started_at + elapsed_s
        )  # never before its start, even if the clock was set back
        ending = Exit(
            at,
            round(duration_s, 6),
            stop=self._stop,
            error=error,
            skipped=skipped,
            signalled=self._signalled,
            **used._asdict(),
        )
        if self._meter.mean_bytes or self._notes:
            note = "; ".join(self._notes.values())
            return ending._replace(mean_bytes=self._meter.mean_bytes or None, note=note or None)
        return ending

    def _run_command(
        self, argv: Sequence[str], streams: Sequence[int], fallback: Sequence[str] | None = None
    ) -> int:
        """The exit code, or minus the signal. No process of the command is left."""
        self._status, self._command_ended_at, self._has_lingered = None, 0.0, False
        launcher = Launcher(self._order)
        self._pid = launcher.spawn(argv, streams, fallback)
        if launcher.refused:
            self._notes["context"] = _REFUSED.format(launcher.refused)
        self._keeper.pass_on = self._pass_on
        try:
            self._watch()
        finally:
            self._keeper.pass_on = None
            self._end_processes()
        assert self._status is not None
        code = os.waitstatus_to_exitcode(self._status)
        if not self._stop and (-code in ENDINGS or code - 128 in ENDINGS):
            # A shutdown or a scheduler signals every process, and the command may have been first.
            self._keeper.wait(0.1)
        if code and not self._stop and self._keeper.terminated:
            self._stop = "terminated"
        return code

    def _watch(self) -> None:
        limit_s, checkpoint = self._order.time_limit_s, self._order.checkpoint
        sample_at = time.monotonic() + FIRST_SAMPLE_S
        while not self._stop:
            running = limit_s is not None and self._paused_at is None
            deadline = self._began + self._paused_s + (limit_s or 0) if running else float("inf")
            signal_at = deadline - checkpoint.lead_s if checkpoint else float("inf")
            arrived = self._keeper.wait(min(sample_at, signal_at, deadline) - time.monotonic())
            self._was_nudged |= NUDGE in arrived
            if signal.SIGCHLD in arrived:
                self._reap()
            now = time.monotonic()
            if self._status is not None and not self._is_still_working(now):
                return
            if self._keeper.terminated:
                self._stop = "terminated"
            elif now >= deadline:
                self._stop = "timeout"
            elif checkpoint and now >= signal_at:
                self._send_checkpoint(signal.Signals[f"SIG{checkpoint.signal}"])
                checkpoint = None
            elif now >= sample_at or NUDGE in arrived:
                self._pin_record()
                self._stop = records.requested_stop(self._record)
                self._is_paused = records.pause_is_requested(self._record)
                if self._is_suspended or NUDGE in arrived:
                    self._is_suspended = records.suspension_is_requested(self._record)
                self._set_paused(self._is_paused or self._is_suspended, now)
                if self._waits or NUDGE in arrived:
                    self._waits = is_waiting(self._record)
                sample_at = now + self._sample(now)

    def _pass_on(self, number: int) -> bool:
        """Only processes with a handler get it, so that a shell or a pipe around them lives on."""
        members = self._keeper.tree.members(self._order.record)
        handlers = [member.pid for member in members if has_handler(member.pid, number)]
        for pid in handlers:
            send_signal(pid, number)
        self._signalled = "caught" if handlers else self._signalled
        return bool(handlers)

    def _send_checkpoint(self, number: int) -> None:
        if not self._pass_on(number):
            self._signalled = self._signalled or "uncaught"
            self._signal_all(number)

    def _pin_record(self) -> None:
        if self._folder is None and HAS_PROC:
            folder, name = os.path.split(self._record)
            with contextlib.suppress(OSError):
                self._folder = os.open(folder, os.O_RDONLY)
                self._record = f"/proc/self/fd/{self._folder}/{name}"

    def _is_still_working(self, now: float) -> bool:
        """A command that has succeeded is not done before its process substitutions are."""
        if self._status and self._signalled == "caught":  # Its shell has gone, but it may still be saving.
            return self._has_children
        if self._status or not (self._has_children and self._keeper.tree.owns_orphans):
            return False
        # Work that is only just being started looks like a helper, so one look is not enough.
        while not (stragglers := find_stragglers(self._substitutions)).pipes:
            self._has_lingered = time.monotonic() >= now + _LINGER_S
            if self._has_lingered or self._all_gone_within(0.05):
                return False
        self._substitutions = stragglers.pipes
        self._command_ended_at = self._command_ended_at or now
        if stragglers.in_the_way and (waited_s := now - self._command_ended_at - _LINGER_S) > 0:
            self._note_helpers(stragglers.in_the_way)
            for pid in stragglers.in_the_way:
                send_signal(pid, signal.SIGKILL if waited_s > self._order.grace_s else signal.SIGTERM)
        return True

    def _note_helpers(self, pids: list[int]) -> None:
        if pids and self._streams.descriptors and "helpers" not in self._notes:
            self._notes["helpers"] = "jobfit " + (note := _LEFT_RUNNING.format(names_of(pids)))
            with contextlib.suppress(OSError):
                write_all(self._streams.descriptors[2], os.fsencode(f"jobfit: {note}.\n"))

    def _sample(self, now: float) -> float:
        self._streams.name_logs()
        interval_s = self._meter.sample((self._paused_at or now) - self._began - self._paused_s)
        self._keeper.kernel_kills.forget_old()
        if self._workspace and (growth_bytes := self._workspace.growth_if_due(now)) is not None:
            self._meter.count_disk(growth_bytes)
        use = self._meter.live()._replace(
            waits=self._waits, paused=self._is_paused, suspended=self._is_suspended
        )
        if _differs(use, self._reported):
            self._reported = use
            self._keeper.report_use(use)
        age_s = now - self._published_at
        if age_s >= records.BEAT_S or (age_s >= _PUBLISH_INTERVAL_S and _differs(use, self._published)):
            self._published, self._published_at = use, now
            with contextlib.suppress(OSError):
                records.write_use(self._record, use)
        return interval_s if self._paused_at is None else _PUBLISH_INTERVAL_S

    def _set_paused(self, paused: bool, now: float) -> None:
        if paused:
            self._paused_at = self._paused_at or now
            self._signal_all(signal.SIGSTOP)  # again at each sample, for a child forked meanwhile
        elif self._paused_at is not None:
            self._paused_s += now - self._paused_at
            self._paused_at = None
            self._signal_all(signal.SIGCONT)

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                return
            if not pid:
                self._has_children = True
                return
            self._meter.count_ended(usage)
            if pid == self._pid:
                self._status = status

    def _end_processes(self) -> None:
        has_ended = self._status is not None and not self._stop
        if self._all_gone_within(_LINGER_S if has_ended and not self._has_lingered else 0):
            return
        if has_ended:
            self._note_helpers([member.pid for member in self._keeper.tree.members(self._order.record)])
        # A step that is eating the machine's memory gets no time to eat more.
        if self._stop != "out-of-memory":
            self._signal_all(signal.SIGTERM)
            self._set_paused(False, time.monotonic())
            if self._all_gone_within(self._order.grace_s):
                return
        self._signal_all(signal.SIGKILL)
        while not self._all_gone_within(0.02):
            self._signal_all(signal.SIGKILL)

    def _all_gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        tree = self._keeper.tree
        while True:
            self._reap()
            if not self._has_children and (tree.owns_orphans or not tree.members(self._order.record)):
                return True
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            self._keeper.wait(min(left_s, 0.05))

    def _signal_all(self, number: int) -> None:
        members = self._keeper.tree.members(self._order.record)
        # A shell with job control that wakes before its child takes that child for stopped, and fails.
        for member in reversed(members) if number == signal.SIGCONT else members:
            send_signal(member.pid, number)


def _differs(use: LiveUse, known: LiveUse | None) -> bool:
    return (
        known is None
        or abs(use.cpus - known.cpus) > 0.15
        or abs(use.memory_bytes - known.memory_bytes) > max(1 << 20, known.memory_bytes // 100)
        or use._replace(cpus=known.cpus, memory_bytes=known.memory_bytes, peak_bytes=known.peak_bytes)
        != known
    )
