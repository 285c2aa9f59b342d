"""Run as `python -c THIS MODULE:FUNCTION [VALUES]`, under any Python 3.7 or later. It must not import jobfit.

With no values, it only says whether the module can be found.
"""

from __future__ import annotations

import importlib.util
import inspect
import json
import os
import re
import sys
from typing import Any

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def typed(parameter: inspect.Parameter, value: Any) -> Any:
    """A value is text, unless the parameter is annotated as an int, float or bool."""
    annotation = parameter.annotation
    written = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    kind = re.sub(r"typing\.|Optional|Union|NoneType|None|[][|, ]", "", written)
    try:
        if kind == "bool":
            return TRUTH[value.lower()]
        return {"int": int, "float": float}[kind](value) if kind in ("int", "float") else value
    except (KeyError, ValueError):
        sys.exit(f"jobfit: the parameter {parameter.name} takes {kind} values, not {value!r}.")


def keywords(function: Any, values: dict[str, Any], columns: list[str]) -> dict[str, Any]:
    """Columns match parameters in any letter case, and those that the function does not take are left out."""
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


def main() -> None:
    module, _, name = sys.argv[1].rpartition(":")
    folder = ""
    if module.endswith(".py"):
        folder, module = os.path.split(module[:-3])
    sys.path.insert(0, os.path.abspath(folder))
    if len(sys.argv) == 2:
        print("module-found" if importlib.util.find_spec(module.partition(".")[0]) else "module-missing")
        return
    payload = json.loads(sys.argv.pop())
    del sys.argv[1:]
    function: Any = importlib.import_module(module)
    for attribute in name.split("."):
        if not hasattr(function, attribute):
            sys.exit(f"jobfit: the module {module} has no function {name}.")
        function = getattr(function, attribute)
    result = function(**keywords(function, payload["values"], payload["columns"]))
    if inspect.iscoroutine(result):
        import asyncio

        asyncio.run(result)


if __name__ == "__main__":
    main()
