"""Run as `python -c THIS MODULE:FUNCTION [VALUES]`, under any Python 3.7 or later. It must not import jobfit.

With no values, it only says whether the module can be found.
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


def plain(value: Any) -> Any:
    """Makes JSON of what it has no form for, such as NumPy's numbers and dataclasses."""
    if hasattr(value, "tolist"):
        return value.tolist() if getattr(value, "size", 0) <= 10_000 else str(value)
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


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

        result = asyncio.run(result)
    if result is not None and os.environ.get("JOBFIT_RESULT"):
        try:
            text = json.dumps(result, default=plain)
        except Exception:  # The function has done its work, so this must not fail the job.
            text = json.dumps(object.__repr__(result))
        with open(os.environ["JOBFIT_RESULT"], "w", encoding="utf-8") as file:
            file.write(text)


if __name__ == "__main__":
    main()
