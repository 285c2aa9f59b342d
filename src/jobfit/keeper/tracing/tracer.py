"""The tracer's process: how it is started beside a command, its loop, and how its notes come back."""

import contextlib
import errno
import functools
import marshal
import os
import signal
import socket
from collections.abc import Callable

from jobfit.formats.observations import Notes, Observation
from jobfit.keeper.tracing import kernel
from jobfit.keeper.tracing.kernel import Kernel
from jobfit.keeper.tracing.notebook import NeedsFreedom, Notebook
from jobfit.system.files import write_all
from jobfit.system.processes import read_small, send_signal

_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH)
LOST = Observation.none("its tracer was ended")
_kernel = functools.cache(Kernel)


class Tracer:
    """Is made in the keeper, just before the command's process is forked."""

    def __init__(self, open_pipe: Callable[["Tracer"], int]) -> None:
        self._kernel = _kernel()
        self._notes = bytearray()
        report = open_pipe(self)
        self._line, theirs = socket.socketpair()
        with theirs:
            self.pid = os.fork()
            if not self.pid:
                _live_as_tracer(self._kernel, theirs.fileno(), report)

    def enter(self) -> None:
        """Puts this process, which is about to become the command, under the tracer if that can be done."""
        self._kernel.allow_tracer(self.pid)
        self._line.sendall(b"%d" % os.getpid())
        if self._line.recv(1):
            self._kernel.install_filter()

    def hand_over(self) -> None:
        """Tells the keeper's side that the command has been forked."""
        self._line.close()

    def write(self, block: bytes) -> bool:
        self._notes += block
        return True

    def observation(self) -> Observation:
        """Returns the tracer's notes, once it has ended."""
        try:
            files, *rest = marshal.loads(self._notes)
            return Observation(Notes(*files), *rest)
        except (EOFError, ValueError, TypeError):
            return LOST
        finally:
            self._notes = bytearray()


def _live_as_tracer(system: Kernel, line: int, report: int) -> None:
    try:
        # Signals that end or warn a whole job are for the step, which must still be able to save its work.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for name in os.listdir("/proc/self/fd"):
            if int(name) not in (line, report):
                with contextlib.suppress(OSError):
                    os.close(int(name))
        try:
            pid = int(os.read(line, 32))
            # A process has one tracer. To try would cost the step that this jobfit runs in its own.
            if b"TracerPid:\t0\n" not in read_small(f"/proc/{pid}/status"):
                raise OSError(errno.EBUSY, "jobfit is being traced itself")
            system.seize(pid)
        except OSError as error:
            observation = Observation.none(f"this system does not allow tracing ({error.strerror})")
            os.close(line)
        else:
            os.write(line, b"y")
            observation = _follow(system)
        files, *rest = observation
        write_all(report, marshal.dumps(((files.paths, files.packed), *rest)))  # type: ignore[arg-type]
    finally:
        os._exit(0)


def _follow(system: Kernel) -> Observation:
    """Handles each stop of each process, until none is left."""
    notebook, has_filter = Notebook(system), False
    while True:
        try:
            pid, status = os.waitpid(-1, kernel.ALL_CHILDREN)
        except ChildProcessError:
            return notebook.close()
        event, number = status >> 16, status >> 8 & 0xFF
        if event == kernel.STOP_AT_FILTER:
            has_filter = True
            try:
                notebook.take_call(pid)
            except NeedsFreedom as need:
                send_signal(pid, signal.SIGKILL)
                return Observation.none(str(need))._replace(was_stopped=True)  # Leaving kills the rest.
            system.resume(pid)
        elif not os.WIFSTOPPED(status):
            notebook.forget(pid)
        elif event == kernel.STOP_AT_EXEC and not has_filter:
            system.detach(pid)
            return Observation.none("this system does not allow a seccomp filter")
        elif event == kernel.STOP_AT_EXEC:
            notebook.take_program(pid)
            system.resume(pid)
        elif event == kernel.STOP_OF_GROUP and number in _STOPPING:
            system.leave_stopped(pid)
        elif event:
            system.resume(pid)
        else:
            # A signal that is ignored wakes only a process that is traced, whose call must not fail for it.
            if system.was_interrupted(pid) and _ignores(pid, number):
                system.repeat_call(pid)
            system.resume(pid, number)


def _ignores(pid: int, number: int) -> bool:
    fields = dict(line.split(b":", 1) for line in read_small(f"/proc/{pid}/status").splitlines())
    is_ignored, is_caught = (
        int(fields.get(key, b"0"), 16) >> number - 1 & 1 for key in (b"SigIgn", b"SigCgt")
    )
    return bool(is_ignored or (number in _IGNORED_BY_DEFAULT and not is_caught))
