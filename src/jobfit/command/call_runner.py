"""Run as `python -c THIS MODULE:FUNCTION [VALUES]`, under any Python 3.7 or later. It must not import jobfit.

With no values, it only says whether the module can be found. In their place may be a file of pickled calls,
whose form is in `api/calls.py`.
"""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import json
import os
import re
import sys
from typing import Any

MOST_JSON_BYTES = 100_000  # `jobfit results` has no use for a larger value.
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def truth(text: str) -> bool:
    return TRUTH[text.lower()]


def typed(parameter: inspect.Parameter, value: Any) -> Any:
    """Converts text to the int, float or bool that the annotation, or else the default, implies."""
    annotation, default = parameter.annotation, parameter.default
    written = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    kinds = set(re.findall(r"\w+", written)) - {"typing", "Optional", "Union", "NoneType", "None"}
    readers: dict[str, Any] = {"int": int, "float": float, "bool": truth}
    is_declared = bool(kinds) and kinds <= set(readers)
    if is_declared:
        tried = [name for name in readers if name in kinds]
    elif "str" in kinds or not isinstance(default, (int, float)):
        return value
    else:  # A default is only a hint: `lr=1` may well be given 0.5.
        own = "bool" if isinstance(default, bool) else "int" if isinstance(default, int) else "float"
        tried = [own, "int", "float"] + ["bool"] * (str(value).lower() in ("true", "false"))
    for name in tried:
        with contextlib.suppress(KeyError, ValueError):
            return readers[name](str(value))
    if is_declared:
        sys.exit(f"jobfit: the parameter {parameter.name} takes {' or '.join(tried)} values, not {value!r}.")
    return value


def keywords(function: Any, values: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    """Picks the values that the function takes, matching columns to parameters in any letter case."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    by_column = {name.casefold(): name for name in parameters}
    found = {}
    for key, value in values.items():
        name = by_column.get(key, key) if key in columns else key
        if name not in parameters:
            if takes_any or key not in columns:
                found[name] = value
        elif value != "" or key not in columns or parameters[name].default is inspect.Parameter.empty:
            found[name] = typed(parameters[name], value)
    return found


def plain(value: Any) -> Any:
    """Makes JSON of what it has no form for, such as NumPy's numbers and dataclasses."""
    if hasattr(value, "tolist"):
        return value.tolist() if getattr(value, "size", 0) <= 10_000 else str(value)
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


def completed(result: Any) -> Any:
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def write_json(result: Any) -> None:
    if result is not None and os.environ.get("JOBFIT_RESULT"):
        try:
            text = json.dumps(result, default=plain)
        except Exception:  # The function has done its work, so this must not fail the job.
            text = json.dumps(object.__repr__(result))
        with open(os.environ["JOBFIT_RESULT"], "w", encoding="utf-8") as file:
            file.write(text)


def load_call(path: str, position: int) -> Any:
    import pickle

    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_uid != os.geteuid():
            raise PermissionError(f"{path} belongs to another user, so it is not unpickled.")
        header = pickle.load(file)
        if header["python"] != sys.version_info[:2]:  # Another version's bytecode may do anything.
            wanted = "{}.{}".format(*header["python"])
            raise RuntimeError(f"the function comes from Python {wanted}, which {sys.executable} is not.")
        sys.path[:1] = header["path"]
        function = pickle.load(file)
        file.seek(-8 * (position + 1), os.SEEK_END)
        file.seek(int.from_bytes(file.read(8), "big"))
        return (function, *pickle.load(file))


def pickled_error(error: BaseException) -> bytes:
    """Pickles an exception, also one whose class does not take its own `args`, as pickle assumes."""
    import cloudpickle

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
    return bytes(cloudpickle.dumps(RuntimeError(f"{type(error).__name__}: {error}")))


def rebuild(kind: Any, args: Any, state: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error


def run_pickled(path: str, position: int) -> None:
    """Makes a pickled call, and writes None and then the value, or else the traceback and the exception."""
    import cloudpickle

    outcome, own_pid = os.environ["JOBFIT_RESULT"] + ".pickle", os.getpid()

    def write(*items: Any) -> int:
        with open(outcome, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            for item in items:
                cloudpickle.dump(item, file)
            return file.tell()

    try:
        function, args, kwargs = load_call(path, position)
        result = completed(function(*args, **kwargs))
        if write(None, result) < MOST_JSON_BYTES:
            write_json(result)
    except BaseException as error:
        if os.getpid() != own_pid:  # A process that the function forked has no say in the outcome.
            raise
        import traceback

        frames = error.__traceback__ and error.__traceback__.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        sys.stderr.write(text)
        write((text, pickled_error(error)))
        sys.exit(1)


def main() -> None:
    module, _, name = sys.argv[1].rpartition(":")
    payload = json.loads(sys.argv[2]) if len(sys.argv) > 2 else {}
    del sys.argv[1:]
    if "calls" in payload:
        run_pickled(payload["calls"], payload["position"])
        return
    folder = ""
    if module.endswith(".py"):
        folder, module = os.path.split(module[:-3])
    sys.path.insert(0, os.path.abspath(folder))
    if not payload:
        print("module-found" if importlib.util.find_spec(module.partition(".")[0]) else "module-missing")
        return
    function: Any = importlib.import_module(module)
    for attribute in name.split("."):
        if not hasattr(function, attribute):
            sys.exit(f"jobfit: the module {module} has no function {name}.")
        function = getattr(function, attribute)
    write_json(completed(function(**keywords(function, payload["values"], payload["columns"]))))


if __name__ == "__main__":
    main()
