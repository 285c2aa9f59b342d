"""Run as `python -c THIS MODULE:FUNCTION [VALUES]`, under any Python 3.7 or later. It must not import jobfit.

With no values, it only says whether the module can be found.
"""

from __future__ import annotations

import contextlib
import enum
import importlib.util
import inspect
import json
import math
import os
import re
import sys
from typing import Any

MOST_RESULT_BYTES = 1 << 20
MOST_ARRAY_ITEMS = 10_000
WRITTEN_WHOLE = ("datetime", "decimal", "fractions", "uuid")  # The text of their objects leaves nothing out.
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def truth(text: str) -> bool:
    return TRUTH[text.lower()]


def parameters_of(function: Any) -> dict[str, inspect.Parameter]:
    """Returns a function's parameters, without evaluating lazy annotations, whose names may not exist."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.STRING
    return dict(inspect.signature(function, **options).parameters)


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
    parameters = parameters_of(function)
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


def summary(value: Any) -> str:
    """Stands in JSON for a value that it cannot hold."""
    size = ""
    with contextlib.suppress(Exception):
        size = (
            f", {' x '.join(map(str, value.shape))}" if hasattr(value, "shape") else f", {len(value)} items"
        )
    return f"<summary: {type(value).__name__}{size}>"


def plain(value: Any, most_items: float) -> Any:
    """Returns the value in the forms of JSON, with summaries for the parts that have none or are too long."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        if getattr(value, "size", 0) > min(most_items, MOST_ARRAY_ITEMS):
            return summary(value)
        value = value.tolist()
    if hasattr(type(value), "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__ if hasattr(value, name)}
    if isinstance(value, (str, dict, list, tuple)) and len(value) > most_items:
        return summary(value)
    if isinstance(value, dict):
        keys = (plain(key, most_items) for key in value)
        names = [key if isinstance(key, str) else json.dumps(key) for key in keys]
        shown = {name: plain(value[key], most_items) for name, key in zip(names, value)}  # noqa: B905
        return shown if len(shown) == len(value) else summary(value)
    if isinstance(value, (list, tuple)):
        return [plain(each, most_items) for each in value]
    if value is None or isinstance(value, (str, int, float)):
        return value
    is_text = isinstance(value, (os.PathLike, enum.Enum, complex)) or type(value).__module__ in WRITTEN_WHOLE
    return str(value) if is_text else summary(value)


def is_json(value: Any) -> bool:
    """Tells whether JSON would give this very value back."""
    if type(value) is dict:
        return all(type(key) is str and is_json(each) for key, each in value.items())
    if type(value) is list:
        return all(map(is_json, value))
    return math.isfinite(value) if type(value) is float else value is None or type(value) in (str, int, bool)


def completed(result: Any) -> Any:
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def write_json(result: Any) -> bool:
    """Writes the result for `jobfit results`, and tells whether that holds all of it."""
    if result is None or not os.environ.get("JOBFIT_RESULT"):
        return True
    text, is_whole = json.dumps(summary(result)), False
    for most_items in (MOST_RESULT_BYTES // 2, 100):
        with contextlib.suppress(Exception):  # The function has done its work, so this must not fail the job.
            shown = plain(result, most_items)
            if len(written := json.dumps(shown)) <= MOST_RESULT_BYTES:
                text, is_whole = written, is_json(result) and shown == result
                break
    with open(os.environ["JOBFIT_RESULT"], "w", encoding="utf-8") as file:
        file.write(text)
    return is_whole


def append_whole(result: Any, folder: str) -> None:
    """Pickles the result after its JSON, in the form that `formats/results.py` describes."""
    import pickle

    with open(os.environ["JOBFIT_RESULT"], "r+b") as file:
        start = file.seek(0, os.SEEK_END)
        try:
            file.write(b"\0" + pickle.dumps((folder, None), 4))
            pickle.dump(result, file, 4)
        except OSError:
            raise
        except Exception as error:
            problem = f"only a summary of the result was kept, since it cannot be pickled: {error}"
            print(f"jobfit: {problem}", file=sys.stderr)
            file.truncate(file.seek(start))
            file.write(b"\0" + pickle.dumps((folder, problem), 4))


def main() -> None:
    module, _, name = sys.argv[1].rpartition(":")
    payload = json.loads(sys.argv[2]) if len(sys.argv) > 2 else {}
    del sys.argv[1:]
    folder = ""
    if module.endswith(".py"):
        folder, module = os.path.split(module[:-3])
    folder = os.path.abspath(folder)
    sys.path.insert(0, folder)
    if not payload:
        print("module-found" if importlib.util.find_spec(module.partition(".")[0]) else "module-missing")
        return
    function: Any = importlib.import_module(module)
    for attribute in name.split("."):
        if not hasattr(function, attribute):
            sys.exit(f"jobfit: the module {module} has no function {name}.")
        function = getattr(function, attribute)
    result = completed(function(**keywords(function, payload["values"], payload["columns"])))
    if not write_json(result):
        append_whole(result, folder)


if __name__ == "__main__":
    main()
