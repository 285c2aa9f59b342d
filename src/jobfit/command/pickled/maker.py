"""Loads and makes pickled calls, and writes what came of them. `api/packing.py` has the file's form.

An outcome is None and then the value, or else the traceback with the exception. The warnings come last.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import pickle
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import IO, Any

from jobfit.command.call_runner import completed, summary, write_json
from jobfit.command.pickled.set_up import find_generators, keep_sources, reseed, run_script

OWN_WORDS = "[jobfit: the call's warnings and exception]\n"
"""What follows this in a log reaches the caller in the outcome, so it is not printed there as well."""
_PLAIN = (int, float, str, bytes)
_MOST_WARNINGS = 1000
_MOST_JSON_BYTES = 100_000  # `jobfit results` has no use for a larger value.

_path = ""
"""The file of calls that is being read."""


def unpack(data: bytes | str, buffers: Sequence[str]) -> Any:
    """Unpickles one item of a file of calls. Large data lies beside that file, and is given by name."""
    file = io.BytesIO(_part(data) if isinstance(data, str) else data)
    return _Unpickler(file, buffers=map(_part, buffers)).load()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        if not hasattr(sys.modules["__main__"], name):
            raise RuntimeError(f"{name} cannot be pickled. Create it above the script's main guard.")
        return getattr(sys.modules["__main__"], name)


def _part(name: str) -> bytearray:
    if not os.path.exists(f"{_path}.{name}"):
        raise RuntimeError("its large arguments were removed once its batch was done. Submit it again.")
    with _open_own(f"{_path}.{name}") as file:
        data = bytearray(os.fstat(file.fileno()).st_size)
        file.readinto(data)  # type: ignore[attr-defined]
    return data


def _open_own(path: str) -> IO[bytes]:
    if os.stat(path).st_uid != os.geteuid():
        raise PermissionError(f"{path} belongs to another user, so it is not unpickled.")
    return open(path, "rb")


def _offset(file: IO[bytes], position: int) -> int:
    file.seek(-8 * (position + 1), os.SEEK_END)
    return int.from_bytes(file.read(8), "big")


class Calls:
    """One file of calls, for which this process has been set up."""

    def __init__(self, path: str, is_resumed: bool, earlier: Calls | None) -> None:
        """Does what the calls have in common. Files after an `earlier` one have its set-up."""
        global _path
        self.path = _path = path
        self._own: dict[str, Any] = earlier._own if earlier else {}
        """The script's names that the set-up is in charge of. A call brings its own values for the rest."""
        self._mended: set[str] = earlier._mended if earlier else set()
        self._filters: list[Any] = []
        with _open_own(path) as file:
            header = pickle.load(file)
            if header["python"] != sys.version_info[:2]:  # Another version's bytecode may do anything.
                wanted = "{}.{}".format(*header["python"])
                raise RuntimeError(f"the function comes from Python {wanted}, which {sys.executable} is not.")
            self._function_at = file.tell()
            if not earlier:
                sys.path[:0] = header["path"]
                importlib.import_module("cloudpickle")
            if "count" not in header:
                return
            file.seek(_offset(file, header["count"]))
            modules, self._filters = pickle.load(file)
            sources = pickle.load(file)
            keep_sources({} if is_resumed else sources)
            if not earlier:
                self._set_up(file, sources, is_resumed)
        for name in (name for name in modules if name not in sys.modules):
            with contextlib.suppress(Exception):  # The call that needs it will meet the error.
                importlib.import_module(name)

    def _set_up(self, file: IO[bytes], sources: dict[str, bytes], is_resumed: bool) -> None:
        script, sys.argv[:], package = pickle.load(file)
        namespace = vars(sys.modules["__main__"])
        if script:
            namespace["__package__"] = package
            self._mended = run_script(script, sources[script], is_resumed)
            self._own = {name: namespace[name] for name in self._mended if name in namespace}
        initializer, initargs, names = pickle.load(file)
        if initializer:
            self._as_mended(initializer)(*initargs)
            self._own.update((name, namespace[name]) for name in names if name in namespace)

    def _as_mended(self, function: Any) -> Any:
        """Undoes what unpickling the function has done to the set-up's names, and returns its latest form."""
        namespace = vars(sys.modules["__main__"])
        namespace.update(self._own)
        is_of_script = getattr(function, "__globals__", None) is namespace
        return self._own.get(function.__qualname__, function) if is_of_script and self._mended else function

    def make(self, position: int) -> int:
        """Makes one call, and returns the job's exit code."""
        own_pid, raised = os.getpid(), _Warnings()
        try:
            with _open_own(self.path) as file:
                file.seek(self._function_at)
                function = pickle.load(file)
                # These are copies of the script's generators, and every call has the same copy.
                reseed(find_generators(vars(sys.modules["__main__"]).values()))
                file.seek(_offset(file, position))
                args, kwargs = pickle.load(file)
            function = self._as_mended(function)
            raised.collect(self._filters)
            result = completed(function(*args, **kwargs))
            is_small = _write_outcome(None, result, raised.items or None) < _MOST_JSON_BYTES
            write_json(result if is_small else summary(result))
        except BaseException as error:
            if os.getpid() != own_pid:  # A process that the function forked has no say in the outcome.
                raise
            return report_failure(error, raised)
        if raised.text:
            sys.stderr.write(OWN_WORDS + raised.text)
        return 0


class _Warnings:
    """Gathers the warnings that pass the caller's filters."""

    def __init__(self) -> None:
        self.items: list[tuple[bytes, str, int, str | None]] = []
        self.text = ""
        self._pid, self._show = os.getpid(), warnings.showwarning

    def collect(self, filters: Sequence[Any]) -> None:
        known = [
            (action, message, category, module, line)
            for action, message, (home, name), module, line in filters
            if (category := getattr(sys.modules.get(home), name, None))
        ]
        warnings.filters[:0] = known  # type: ignore[index]
        warnings._filters_mutated()  # type: ignore[attr-defined]
        warnings.showwarning = self._note  # type: ignore[assignment]

    def _note(self, message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
        if os.getpid() != self._pid or len(self.items) >= _MOST_WARNINGS:
            self._show(message, category, filename, lineno, *rest)
            return
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_filename != filename:
            frame = frame.f_back
        module = frame and frame.f_globals.get("__name__", "").replace("__mp_main__", "__main__")
        warning = message if isinstance(message, Warning) else category(message)
        self.items.append((_pickled_error(warning, RuntimeWarning), filename, lineno, module))
        self.text += warnings.formatwarning(message, category, filename, lineno)


def report_failure(error: BaseException, raised: _Warnings | None = None) -> int:
    """Writes the exception as the outcome and to the log, and returns the job's exit code."""
    raised = raised or _Warnings()
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    sys.stderr.write(OWN_WORDS + raised.text + text)
    _write_outcome((text, _pickled_error(error, RuntimeError)), raised.items)
    return 1


def _write_outcome(*items: Any) -> int:
    import cloudpickle

    outcome = os.environ["JOBFIT_RESULT"] + ".pickle"
    with open(os.open(outcome, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as file:
        for item in items:
            (pickle if item is None or type(item) in _PLAIN else cloudpickle).dump(item, file)
        return file.tell()


def _pickled_error(error: BaseException, stand_in: type[Exception]) -> bytes:
    """Pickles an exception, also one whose class does not take its own `args`, as pickle assumes."""
    import cloudpickle

    def rebuild(kind: Any, args: Any, state: dict[str, Any]) -> Any:
        error = kind.__new__(kind)
        error.args = args
        vars(error).update(state)
        return error

    class Rebuilt:
        def __init__(self, state: dict[str, Any]) -> None:
            self.state = state

        def __reduce__(self) -> Any:
            return rebuild, (type(error), error.args, self.state)

    for form in (error, Rebuilt(vars(error)), Rebuilt({})):
        with contextlib.suppress(Exception):
            data: bytes = cloudpickle.dumps(form)
            if str(cloudpickle.loads(data)) == str(error):
                return data
    return bytes(cloudpickle.dumps(stand_in(f"{type(error).__name__}: {error}")))
