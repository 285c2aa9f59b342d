"""The submitting program, as its calls are to see it: its own code, and the set-up at its script's top."""

import ast
import fcntl
import functools
import io
import os
import re
import sys
import sysconfig
import threading
from typing import Any

from jobfit.command.pickled.set_up import is_main_guard

_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t][\w., \t]+", re.MULTILINE)
_MOST_SOURCE_BYTES = 4 << 20

_looked_at: set[str] = set()
_imported: dict[str, tuple[Any, str, bytes]] = {}
"""By name, the user's own modules: the spec, which a reload replaces, the path and the text."""


@functools.cache
def guarded_script() -> tuple[str, bytes] | None:
    """Returns the script's path and text, if its main guard was running when jobfit was first used.

    Only then can its top be run again without queueing anything.
    """
    main, line = sys.modules.get("__main__"), None
    frame: Any = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if frame.f_globals is getattr(main, "__dict__", None):
            line = None if frame.f_code.co_filename == "<string>" else frame.f_lineno
        frame = frame.f_back
    path = os.path.abspath(getattr(main, "__file__", None) or "")
    if line is None or os.path.basename(path) == "__main__.py" or not _is_users(path):
        return None
    try:
        guard = next(filter(is_main_guard, ast.parse(source := _read(path)).body), None)
    except (SyntaxError, ValueError):
        return None
    return (path, source) if guard and guard.lineno <= line <= (guard.end_lineno or 0) else None


def append_to_open_files() -> None:
    """Has the script append to its open text files and logs, so that it overwrites no call's line."""
    handlers = getattr(getattr(sys.modules.get("logging"), "root", None), "handlers", ())
    each: Any
    for each in (*vars(sys.modules["__main__"]).values(), *(getattr(h, "stream", None) for h in handlers)):
        is_open = type(each) is io.TextIOWrapper and getattr(each, "mode", "") == "w" and not each.closed
        if is_open and each.fileno() > 2:
            fcntl.fcntl(each, fcntl.F_SETFL, fcntl.fcntl(each, fcntl.F_GETFL) | os.O_APPEND)


def imported_sources() -> dict[str, bytes]:
    """Returns, by path, the text that each of the user's imported modules had when it was first seen here."""
    for name in set(sys.modules) - _looked_at:
        # An attribute would make a lazy module load.
        module = sys.modules.get(name)
        namespace = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        if isinstance(path := namespace.get("__file__"), str) and path.endswith(".py") and _is_users(path):
            _imported[name] = (namespace.get("__spec__"), path, _read(path))
        _looked_at.add(name)
    for name, (spec, path, _) in list(_imported.items()):
        if (latest := getattr(sys.modules.get(name), "__spec__", spec)) is not spec:
            _imported[name] = (latest, path, _read(path))
    return {path: source for _, path, source in list(_imported.values()) if source}


def with_neighbours(sources: dict[str, bytes]) -> dict[str, bytes]:
    """Adds the modules beside these that they name in an import, which may lie inside a function."""
    found, paths, seen = dict(sources), list(sources), set(sources)
    for path in paths:
        for word in re.findall(rb"\w+", b" ".join(_IMPORT.findall(found[path]))):
            for folder in {os.path.dirname(path), os.path.abspath(sys.path[0])}:
                if (neighbour := f"{folder}/{word.decode()}.py") not in seen:
                    seen.add(neighbour)
                    if _is_users(neighbour) and (source := _read(neighbour)):
                        found[neighbour] = source
                        paths.append(neighbour)
    return found


def _is_users(path: str) -> bool:
    return not (path.startswith(_installed_folders()) or re.search("/(site|dist)-packages/", path))


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    own = os.path.dirname(os.path.dirname(__file__))
    return tuple(f"{folder}/" for folder in (own, *map(sysconfig.get_path, ("stdlib", "scripts"))))


def _read(path: str) -> bytes:
    """Returns a file's text, or nothing if it cannot be read or is too large to be code."""
    try:
        with open(path, "rb") as file:
            source = file.read(_MOST_SOURCE_BYTES + 1)
    except OSError:
        return b""
    return source if len(source) <= _MOST_SOURCE_BYTES else b""
