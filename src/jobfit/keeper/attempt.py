"""Runs one attempt: win its record, start the command, watch it, end every descendant, record the exit."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import Literal

from jobfit.formats import records, shell_events
from jobfit.formats.observations import Observation
from jobfit.formats.orders import Order
from jobfit.formats.records import Exit, LiveUse, Record, Start, StopCause, Void
from jobfit.formats.waits import WAITS, is_waiting
from jobfit.freshness.cache_writing import CachedRun
from jobfit.freshness.recording import Workspace
from jobfit.freshness.relations.offspring import ChildRecorder
from jobfit.keeper.catching_up import catch_up
from jobfit.keeper.evidence import KernelKills, memory_evidence
from jobfit.keeper.launch import Launcher, OutOfProcesses, enter_directory, environment_of
from jobfit.keeper.leftovers import LINGER_S, Leftovers, has_left_session, names_of
from jobfit.keeper.meter import FIRST_SAMPLE_S, Meter
from jobfit.keeper.pipes import Pipes
from jobfit.keeper.queue_locks import holds_queue_lock
from jobfit.keeper.shell_report import ShellReport
from jobfit.keeper.streams import Streams
from jobfit.keeper.tracing.kernel import is_supported
from jobfit.keeper.tracing.tracer import Tracer
from jobfit.model.errors import CannotStart
from jobfit.model.resources import Usage
from jobfit.system.files import create_exclusively, remove_file, replace_file, write_all
from jobfit.system.process_tree import own_tree
from jobfit.system.processes import HAS_PROC, identify, send_signal
from jobfit.system.signals import ENDINGS, NUDGE, WARNINGS, SignalPipe, has_handler

_PUBLISH_INTERVAL_S = 0.5
_LEFTOVERS_INTERVAL_S = 0.25
_FULL_DISK_RETRY_S = 1.0
_SIGNAL_DELAY_S, _SIGNAL_DELAY_SHARE = 0.1, 0.02
_DAEMON_ENDED = "jobfit ended an idle daemon that it left ({})"
_AFTER_A_WARNING = (
    "it exited with 0 after a signal that warns of its allocation's end, so it may be unfinished"
)
_REFUSED = (
    "the system did not let it have its submitter's {}."
    " For a worker that can give that, run `jobfit worker --stop` and submit from the same shell"
)


class Keeper:
    """Owns this process: its signals, its children, its working directory and its umask."""

    def __init__(self, report_use: Callable[[LiveUse], None] = lambda use: None) -> None:
        self.signals = SignalPipe((signal.SIGCHLD, NUDGE, *ENDINGS))
        self.pipes = Pipes(self.signals)
        self.tree = own_tree()
        self.kernel_kills = KernelKills()
        self.report_use = report_use
        self.terminated = False
        self.pass_on: Callable[[int], bool] | None = None
        """While a command runs, this hands it a signal, and says whether it had a handler."""
        self._identity = identify(os.getpid())

    def run(self, order: Order, cluster_id: str | None = None) -> Record | None:
        """Runs the attempt, or returns None if another won its record. OSError means that nothing ran."""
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

    def wait(self, timeout_s: float) -> bytes:
        arrived = self.pipes.wait(timeout_s)
        for number in ENDINGS:
            if number in arrived and not (number in WARNINGS and self.pass_on and self.pass_on(number)):
                self.terminated = True
        return arrived

    def _append(self, descriptor: int, line: bytes) -> None:
        """Adds the line to the record. On a full disk it waits, since the result exists nowhere else."""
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
        self._streams = Streams(order, keeper.pipes)
        self._workspace: Workspace | None = None
        self._record = order.record
        """The files beside the record are reached by this path, which holds if their folder is moved."""
        self._folder: int | None = None
        self._notes: dict[str, str] = {}
        self._pid = 0
        self._tracer: Tracer | None = None
        self._status: int | None = None
        self._cause: str | None = None
        self._leftovers = Leftovers(ShellReport(), waits=True)
        self._terminated_at: dict[int, float] = {}
        """When each leftover that is not waited for was told to leave."""
        self._has_children = False
        self._stop: StopCause | None = None
        self._signalled: Literal["caught", "uncaught"] | None = None
        self._paused_at: float | None = None
        self._paused_s = 0.0
        self._waits = self._was_nudged = self._is_paused = self._is_suspended = self._is_stopped = False
        self._reported: LiveUse | None = None
        self._published: LiveUse | None = None
        self._published_at = self._began

    def run(self) -> Exit:
        os.umask(self._order.umask)
        try:
            self._keeper.kernel_kills.begin_attempt()
            return self._run_step()
        except CannotStart as error:
            return self._ending(error=str(error))
        except OSError as error:
            return self._ending(error=f"cannot use {error.filename or 'a file'}: {error.strerror}")
        except OutOfProcesses:
            raise
        except Exception as error:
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
        catch_up(order)
        if order.workspace:
            self._workspace = Workspace(order)
        enter_directory(order.cwd)
        if self._should_skip() or self._stop:
            return self._ending(skipped=not self._stop)
        self._cause = None
        for path in order.required_files:
            if not os.path.exists(path):
                raise CannotStart(f"the input {path} does not exist")
        if self._workspace:
            self._workspace.begin()
        cached = order.cache and CachedRun(order)
        child = ChildRecorder(order) if order.parent_note else None
        self._streams.open()
        argv = order.argv
        if order.script:
            replace_file(order.record + ".sh", os.fsencode(order.script))
            argv = [*argv, order.record + ".sh"]
        code = self._run_command(
            argv, self._streams.descriptors, order.reports, order.fallback, observes=not self._gap()
        )
        for path in self._streams.removed_files():
            self._notes[path] = f"{path} was removed or replaced while it was being written"
        self._streams.close()
        lost = [file for file in self._streams.files if file.loss]
        self._notes |= {file.loss: file.loss for file in lost if file.loss and not file.is_result}
        ending = self._ending(error=next((file.loss for file in lost if file.is_result), None))._replace(
            exit_code=code if code >= 0 else None, signal=-code if code < 0 else None
        )
        seen = self._tracer.observation() if self._tracer else Observation.none(self._gap() or "")
        if seen.was_stopped:
            ending = ending._replace(exit_code=None, signal=None, error=seen.gap, needs_freedom=True)
        elif code and not self._stop:
            log = order.stderr or order.record + records.STDERR
            ending = ending._replace(memory_evidence=memory_evidence(self._keeper.kernel_kills, log))
        if (
            cached
            and ending.succeeded
            and not (ending.signalled or self._notes.keys() - {"daemons", "context"})
        ):
            try:
                cached.remember(seen)
            except OSError as error:
                ending = ending._replace(note=f"it could not be stored in the cache: {error.strerror}")
        if self._workspace and not self._workspace.is_intact():
            why = f"its workspace {order.workspace} was removed or replaced while it ran. Resume it"
            return ending._replace(error=why)
        if child and ending.succeeded:
            child.finish(seen)
        if self._workspace:
            if fault := self._workspace.fault_against_others(seen):
                ending = ending._replace(error=fault)
            outputs, growth_bytes = self._workspace.finish(ending.succeeded, seen)
            self._meter.count_disk(growth_bytes)
            ending = ending._replace(outputs=outputs, disk_bytes=self._meter.disk_bytes)
        return ending

    def _gap(self) -> str | None:
        """Says why the step is not to be observed, or returns None if it is."""
        if not self._order.watch or self._order.watch.gap:
            return self._order.watch.gap if self._order.watch else "it was not to be observed"
        return (
            None if is_supported() and self._keeper.tree.owns_orphans else "this system cannot observe steps"
        )

    def _new_tracer(self) -> Tracer:
        self._tracer = Tracer(self._keeper.pipes.open)
        self._keeper.tree.tracer = self._tracer.pid
        return self._tracer

    def _should_skip(self) -> bool:
        order = self._order
        if self._workspace and self._workspace.holds_failed_attempt():
            return False
        if order.skip_path and os.path.exists(order.skip_path):
            return True
        if not order.skip_argv:
            return False
        with open(os.devnull, "r+b") as nothing:
            return self._run_command(order.skip_argv, [nothing.fileno()] * 3, reports=True) == 0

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
            cause=self._cause,
            **used._asdict(),
        )
        if self._meter.mean_bytes or self._notes:
            note = "; ".join(self._notes.values())
            return ending._replace(mean_bytes=self._meter.mean_bytes or None, note=note or None)
        return ending

    def _run_command(
        self,
        argv: Sequence[str],
        streams: Sequence[int],
        reports: bool,
        fallback: Sequence[str] | None = None,
        observes: bool = False,
    ) -> int:
        """Returns the exit code, or minus the signal, once no process of the command is left."""
        order, keeper, report = self._order, self._keeper, ShellReport()
        self._status, self._leftovers = None, Leftovers(report, waits=order.leftovers == "wait")
        descriptors = dict(enumerate(streams))
        if reports:
            descriptors[shell_events.DESCRIPTOR] = keeper.pipes.open(report)
        launcher = Launcher(order, self._new_tracer if observes else None)
        self._pid = launcher.spawn(argv, descriptors, fallback)
        if launcher.refused:
            self._notes["context"] = _REFUSED.format(launcher.refused)
        keeper.pass_on = self._pass_on
        try:
            self._watch()
        finally:
            keeper.pass_on = None
            self._end_processes()
        assert self._status is not None
        if reports:
            keeper.pipes.drain()
        code = os.waitstatus_to_exitcode(self._status)
        if code and not self._stop:
            self._cause = report.where_it_stopped(environment_of(order))
        if not self._stop and (failure := self._leftovers.failure(order.pipefail, code)):
            code, self._cause = failure
        if not self._stop:
            self._notice_termination(code)
        return code

    def _notice_termination(self, code: int) -> None:
        """Marks the step as terminated if a shutdown or a scheduler signalled it, whatever its code."""
        is_by_signal = -code in ENDINGS or code - 128 in ENDINGS
        delay_s = _SIGNAL_DELAY_S if is_by_signal else self._age_s(time.monotonic()) * _SIGNAL_DELAY_SHARE
        # The command may have had its signal first. Waiting for ours must not slow very short steps.
        deadline = time.monotonic() + min(delay_s, _SIGNAL_DELAY_S)
        while (left_s := deadline - time.monotonic()) > 0.001 and not self._keeper.terminated:
            self._keeper.wait(left_s)
        if self._keeper.terminated:
            self._stop = "terminated"
        elif not code and self._signalled == "caught":
            self._stop, self._cause = "terminated", _AFTER_A_WARNING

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
            if self._status is not None and not self._is_still_working():
                return
            now = time.monotonic()
            if self._status == 0 and self._leftovers.note_command_ended(self._age_s(now)):
                sample_at = min(sample_at, now + _LEFTOVERS_INTERVAL_S)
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
        """Signals only the processes with a handler, so that a shell or a pipe around them lives on."""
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
                self._streams.follow_record(self._record)

    def _is_still_working(self) -> bool:
        """Tells whether the step goes on although its command has ended."""
        # After a warning the shell may have gone while its program is still saving.
        return (not self._status or self._signalled == "caught") and self._has_processes()

    def _has_processes(self) -> bool:
        tree = self._keeper.tree
        return self._has_children or (not tree.owns_orphans and bool(tree.members(self._order.record)))

    def _end_unwanted(self, now: float) -> None:
        members = self._keeper.tree.members(self._order.record)
        for pid in self._leftovers.to_end(members, self._age_s(now)):
            if pid not in self._terminated_at:
                self._terminated_at[pid] = now
                send_signal(pid, signal.SIGTERM)
        for member in members:
            if now > self._terminated_at.get(member.pid, now) + self._order.grace_s:
                send_signal(member.pid, signal.SIGKILL)
        if self._leftovers.ended_daemons:
            self._notes["daemons"] = _DAEMON_ENDED.format(self._leftovers.ended_daemons)

    def _sample(self, now: float) -> float:
        interval_s = self._meter.sample(self._age_s(now))
        if self._status == 0:
            self._end_unwanted(now)
            interval_s = min(interval_s, _LEFTOVERS_INTERVAL_S)
        self._keeper.kernel_kills.forget_old()
        if self._workspace and (growth_bytes := self._workspace.growth_if_due(now)) is not None:
            self._meter.count_disk(growth_bytes)
        use = self._meter.live()._replace(
            waits=self._waits,
            paused=self._is_paused,
            suspended=self._is_suspended and self._is_stopped,
            leftovers=self._leftovers.awaited,
        )
        if _differs(use, self._reported):
            self._reported = use
            self._keeper.report_use(use)
        age_s = now - self._published_at
        if age_s >= records.BEAT_S or (age_s >= _PUBLISH_INTERVAL_S and _differs(use, self._published)):
            self._published, self._published_at = use, now
            with contextlib.suppress(OSError):
                records.write_use(self._record, use)
        if self._paused_at is None:
            return interval_s
        return _PUBLISH_INTERVAL_S if self._is_stopped else FIRST_SAMPLE_S

    def _age_s(self, now: float) -> float:
        return (self._paused_at or now) - self._began - self._paused_s

    def _set_paused(self, paused: bool, now: float) -> None:
        if paused:
            self._paused_at = self._paused_at or now
            # Each sample does this again, since a child may be forked or a lock be taken meanwhile.
            holders = list(filter(holds_queue_lock, self._signal_all(signal.SIGSTOP)))
            for pid in holders:
                send_signal(pid, signal.SIGCONT)
            self._is_stopped = not holders
        elif self._paused_at is not None:
            self._paused_s += now - self._paused_at
            self._paused_at = None
            self._signal_all(signal.SIGCONT)

    def _reap(self) -> None:
        self._has_children = True
        try:
            while pid := self._next_ended():
                # Its name and session can be read only until it is reaped.
                orphan = None if pid == self._pid else (names_of([pid]), has_left_session(pid))
                pid, status, usage = os.wait4(pid, os.WNOHANG)
                if not pid:
                    return
                if pid == self._keeper.tree.tracer:
                    self._keeper.tree.tracer = 0
                    continue
                self._meter.count_ended(usage)
                if orphan:
                    code, age_s = os.waitstatus_to_exitcode(status), self._age_s(time.monotonic())
                    self._leftovers.note_orphan(pid, code, *orphan, age_s)
                else:
                    self._status = status
        except ChildProcessError:
            self._has_children = False

    def _next_ended(self) -> int | None:
        """Returns a child that may have ended, and raises ChildProcessError if there is no child at all."""
        if not self._keeper.tree.owns_orphans:
            return self._pid
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return ended.si_pid if ended else None

    def _end_processes(self) -> None:
        if self._all_gone_within(LINGER_S if self._status is not None and not self._stop else 0):
            return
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
        while True:
            self._reap()
            if not self._has_processes():
                return True
            if (left_s := deadline - time.monotonic()) <= 0:
                return False
            self._keeper.wait(min(left_s, 0.05))

    def _signal_all(self, number: int) -> list[int]:
        pids = [member.pid for member in self._keeper.tree.members(self._order.record)]
        # A shell with job control that wakes before its child takes that child for stopped, and fails.
        for pid in reversed(pids) if number == signal.SIGCONT else pids:
            send_signal(pid, number)
        return pids


def _differs(use: LiveUse, known: LiveUse | None) -> bool:
    return (
        known is None
        or abs(use.cpus - known.cpus) > 0.15
        or abs(use.memory_bytes - known.memory_bytes) > max(1 << 20, known.memory_bytes // 100)
        or use._replace(cpus=known.cpus, memory_bytes=known.memory_bytes, peak_bytes=known.peak_bytes)
        != known
    )
