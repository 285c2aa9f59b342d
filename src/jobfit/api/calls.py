"""Sends functions to their jobs, and reads what came of them. Only this module unpickles in the submitter.

A submission is one file: a header, the function, each call's arguments, and last the offsets of those,
backwards. `command/call_runner.py` reads it, and writes the outcome that is read here.
"""

import contextlib
import enum
import functools
import inspect
import marshal
import numbers
import os
import pickle
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from jobfit.api.jobs import JobError, failure_of
from jobfit.api.session import Session, submission_of
from jobfit.model.errors import InputError
from jobfit.model.states import SUCCEEDED
from jobfit.model.text import POSITION
from jobfit.operations.inspect.results import results
from jobfit.operations.intake import submit_jobs
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.submit.calls import Ending, new_calls_file
from jobfit.operations.submit.storing import Submitted
from jobfit.operations.targets import Target
from jobfit.sources.rows import Row
from jobfit.system.files import remove_file

_LONGEST_VALUE = 1000
_MOST_VALUES = 32


class FunctionCall(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    values: Mapping[str, str]
    """What its needs are learned from."""
    inputs: Sequence[str] = ()
    name: str = ""


class CallOutcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class RemoteTraceback(Exception):
    """A job's traceback, set as the cause of its exception so that Python prints it."""


def submit_calls(
    session: Session,
    function: Callable[..., Any],
    name: str,
    calls: Sequence[FunctionCall],
    options: Mapping[str, Any],
) -> Submitted:
    """Queues the calls as one batch. `name` is MODULE:FUNCTION, and gives the kind as with `--call`."""
    is_elsewhere = any(options.get(each) for each in ("python", "conda", "venv", "container"))
    keywords = {**options, "call": name, "python": options.get("python") if is_elsewhere else sys.executable}
    with session.open() as queue:
        submission, mode = submission_of(queue.caller, keywords)
        with new_calls_file(queue.store.layout) as file:
            # Another interpreter has its own packages, and needs only the script's folder.
            _write(file, sys.path[: 1 if is_elsewhere else None], function, calls)
        request = submission.request._replace(calls=file.name, rows=tuple(_rows(name, calls)))
        try:
            return submit_jobs(queue, submission._replace(request=request), not mode.no_worker)
        except InputError:  # After any other error, the jobs may be in the queue.
            remove_file(file.name)
            raise


def _rows(name: str, calls: Sequence[FunctionCall]) -> Iterator[Row]:
    for position, call in enumerate(calls):
        inputs = ";".join(path for path in call.inputs if ";" not in path and path == path.strip())
        if len(calls) == 1:
            yield Row(1, call.name, dict(call.values), inputs)
        else:
            values = {**call.values, POSITION: str(position)}
            yield Row(position + 1, call.name or f"{name.rpartition(':')[2]}_{position}", values, inputs)


def _write(
    file: IO[bytes], path: Sequence[str], function: Callable[..., Any], calls: Iterable[FunctionCall]
) -> None:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            """Pickles code with the name of its file, which tracebacks need and cloudpickle drops."""
            if isinstance(value, types.CodeType):
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    pickle.dump({"python": sys.version_info[:2], "path": list(map(os.path.abspath, path))}, file, protocol=4)
    offsets, what = [], "the function, or something that it uses,"
    try:
        Pickler(file).dump(function)
        for number, call in enumerate(calls, 1):
            offsets.append(file.tell())
            what = f"an argument of call {number}"
            Pickler(file).dump((call.args, call.kwargs))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{what} cannot be sent to a job: {error}. Create it inside the function."
        ) from error
    file.writelines(offset.to_bytes(8, "big") for offset in reversed(offsets))


def name_of(function: Callable[..., Any]) -> str:
    """Returns the function's MODULE:NAME. A script goes by its file's name, and a lambda by a checksum."""
    while isinstance(function, functools.partial):
        function = function.func
    named: Any = function if hasattr(function, "__qualname__") else type(function)
    module, name = (
        getattr(named, "__module__", None) or "builtins",
        named.__qualname__.replace("<locals>.", ""),
    )
    if module == "__main__" and (script := getattr(sys.modules[module], "__file__", None)):
        module = os.path.splitext(os.path.basename(script))[0]
    if name.endswith("<lambda>") and (code := getattr(named, "__code__", None)):
        checksum = zlib.crc32(code.co_code + " ".join(code.co_names).encode())
        name = f"{name.removesuffix('<lambda>')}lambda_{checksum:08x}"
    return f"{module}:{name}"


def described(
    function: Callable[..., Any], arguments: Iterable[tuple[Sequence[Any], Mapping[str, Any]]]
) -> list[FunctionCall]:
    """Gives each call its scalar arguments as values, under the names of their parameters."""
    fixed: Sequence[Any] = ()
    fixed_by_name: Mapping[str, Any] = {}
    while isinstance(function, functools.partial):
        fixed, fixed_by_name = (*function.args, *fixed), {**function.keywords, **fixed_by_name}
        function = function.func
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def values(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
        by_place = {
            names[index] if index < len(names) else f"argument_{index + 1}": value
            for index, value in enumerate((*fixed, *args))
        }
        given = {**by_place, **fixed_by_name, **kwargs}
        given |= {key: value for key, value in defaults.items() if key not in given}
        texts = [(key, text) for key, value in given.items() if (text := _as_value(value)) is not None]
        return {key: text for key, text in texts[:_MOST_VALUES] if key != POSITION}

    return [FunctionCall(args, kwargs, values(args, kwargs)) for args, kwargs in arguments]


def _as_value(value: Any) -> str | None:
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if isinstance(value, (str, numbers.Number, enum.Enum)):
        with contextlib.suppress(ValueError):  # An integer can have too many digits to be written.
            text = str(value)
            return text if len(text) <= _LONGEST_VALUE and text.isprintable() else None
    return None


def outcome_of(queue: OpenQueue, ending: Ending) -> CallOutcome:
    """Returns the value or exception of an ended job. A command's value is as in `jobfit results`."""
    if ending.outcome_file and (ending.state == "done" or ending.reason == "exit"):
        try:
            outcome = _read(ending.id, ending.outcome_file)
        except Exception as error:
            if ending.state == "done":
                return CallOutcome(error=_unreadable(ending, error))
        else:
            if outcome.error is not None or ending.state == "done":
                return outcome
    if ending.state in SUCCEEDED:
        for result in results(queue.store, Target([(ending.id, ending.id)])):
            if result.problem:
                return CallOutcome(
                    error=JobError(f"job {ending.id}: {result.problem}.", ending.id, ending.state)
                )
            return CallOutcome(result.result)
    return CallOutcome(error=failure_of(queue, ending.id))


def _unreadable(ending: Ending, cause: Exception) -> JobError:
    if isinstance(cause, FileNotFoundError) and cause.filename == ending.outcome_file:
        why = "left no value. It ended its own process, or could not write to the state directory"
    else:
        why = f"returned a value that cannot be loaded here ({type(cause).__name__}: {cause})"
    error = JobError(f"the function of job {ending.id} {why}.", ending.id, ending.state)
    error.__cause__ = cause
    return error


def _read(job_id: int, path: str) -> CallOutcome:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_uid != os.geteuid():  # Unpickling a file runs its author's code.
            raise PermissionError(f"{path} belongs to another user")
        if (failure := pickle.load(file)) is None:
            return CallOutcome(pickle.load(file))
    traceback, pickled = failure
    error: BaseException = pickle.loads(pickled)
    error.__cause__ = RemoteTraceback(f"in job {job_id}:\n{traceback.rstrip()}")
    return CallOutcome(error=error)
