"""Says which names matter in a folder that a step has listed: those like the ones that it went on to use.

A listing does not show what the step was looking for. So where the evidence is thin, more names count.
"""

import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

_CODE = frozenset(
    {".py", ".pyc", ".so", ".ipynb", ".sh", ".R", ".r", ".Rmd", ".jl", ".pl", ".rb", ".js", ".m"}
)
_CLUTTER = re.compile(
    r".*(\.(log|out|err|md|sw[a-p]|bak|tmp|lock|pid)|~)|README[^/]*|#.*#|\.(DS_Store|nfs.*)|\..*/|__pycache__/",
    re.S,
)


class Listed(NamedTuple):
    """A folder that a step has listed. The name of a folder in it ends in `/`."""

    names: Sequence[str]
    """Those that counted then."""
    patterns: Sequence[str] = ()
    takes_any: bool = False
    """Any other name counts too, but for logs, notes and code."""

    def counts(self, name: str) -> bool:
        if self.takes_any and not (is_clutter(name) or _suffix(name) in _CODE):
            return True
        is_hidden = name[0] == "." or name == "__pycache__/"
        return any(fnmatchcase(name, each) for each in self.patterns if not is_hidden or each[0] == ".")

    def among(self, names: Iterable[str]) -> list[str]:
        return sorted(filter(self.counts, names))


def is_clutter(name: str) -> bool:
    """Tells whether a name is like that of a log, a note, or what an editor or a tool leaves behind."""
    return bool(_CLUTTER.fullmatch(name))


def holds_code(names: Iterable[str]) -> bool:
    return any(_suffix(name) in _CODE for name in names)


def like_those_used(names: Collection[str], used: Collection[str], is_search: bool) -> Listed:
    """Returns the rule for a folder with these `names`, of which the step went on to use some.

    A listing that `is_search` may have been only for modules, so code and folders do not count in it.
    """
    groups: dict[str, tuple[list[str], list[str]]] = {}
    for name in names:
        groups.setdefault(_suffix(name), ([], []))[name not in used].append(name)
    taken = {suffix for suffix, (chosen, _) in groups.items() if chosen}
    data = taken - _CODE - {"/"}
    kinds = data if is_search else taken - _CODE if data else taken
    patterns = [each for suffix in sorted(kinds) for each in _patterns(suffix, *groups[suffix])]
    if is_search:
        return Listed((), patterns)
    passed_over = [name for _, rest in groups.values() for name in rest if not is_clutter(name)]
    has_chosen_folders = bool(groups.get("/", ((), ()))[1]) and "/" in taken
    takes_any = not (taken - {"/"} or has_chosen_folders) or not (passed_over or taken & _CODE)
    # With no folder in it, nothing shows whether the step would have gone into one.
    return Listed((), [*patterns, "*/"] if "/" not in groups else patterns, takes_any)


def _patterns(suffix: str, chosen: list[str], others: list[str]) -> list[str]:
    """Returns the widest pattern that tells the chosen names from the others by their start, if one does."""
    common = os.path.commonprefix(chosen)  # noqa: RUF071
    starts = (common[: found.end()] for found in re.finditer(r"[^A-Za-z0-9]|$", common)) if others else ()
    start = next((each for each in starts if not any(name.startswith(each) for name in others)), "")
    if start.endswith(suffix) and start in chosen:
        return [glob.escape(start)]
    start = start.removesuffix(".") if suffix[:1] == "." and len(start) > 1 else start
    hidden = [f".*{glob.escape(suffix)}"] if any(name[0] == "." for name in chosen) else []
    # A name with no suffix is like any other that has none.
    ending = glob.escape(suffix) if suffix else "[!/]"
    return [f"{glob.escape(start)}*{ending}", *hidden]


def _suffix(name: str) -> str:
    return "/" if name[-1] == "/" else os.path.splitext(name)[1]
