"""Sifts what a step was seen to touch, and what its command names, into its footprint."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from jobfit.command.paths import is_within
from jobfit.formats import observations as uses
from jobfit.formats.observations import Observation, Stamp, stamp_of
from jobfit.formats.orders import Watch
from jobfit.freshness.fingerprints import CHANGED, Fingerprint, Printer, folder_print, written_since
from jobfit.freshness.footprint import ABSENT, ANY_SIZE, Footprint, Inputs, store_part
from jobfit.freshness.journal import enclosing_workspace
from jobfit.freshness.likeness import Listed, holds_code, is_clutter, like_those_used
from jobfit.freshness.zones import Zone, Zones

_CONTENT = uses.READ | uses.RAN
_WRITING = uses.WROTE | uses.APPENDED
_LISTING = uses.LISTED | uses.GLOBBED | uses.SEARCHED | uses.IMPORTED
_SHARED_FROM, _MOST_INLINE = 100, 200


class Sifter:
    """Is made just before the step starts, when it notes how the files are that the command names."""

    def __init__(
        self,
        watch: Watch,
        environment: Mapping[str, str],
        named: Iterable[str],
        declared: Collection[str],
        workspace: str | None,
    ) -> None:
        """The `declared` among the `named` are inputs even if the step changes them itself."""
        self._watch = watch
        self._environment = environment
        self._declared = declared
        self._workspace = workspace and os.path.realpath(workspace)
        self._began_ns = time.time_ns()
        self._named = {path: stamp for path in named if (stamp := _stamp(path, follow=True))}
        # Paths are kept as the user wrote them, since that is how a moved project is recognised.
        anchors = [path for path in (workspace, watch.out, watch.origin) if path]
        self._anchors = [(os.path.realpath(path), path) for path in anchors]
        self._aliases = [(real, path) for real, path in self._anchors if real != path]
        self._is_own_folder: dict[str, bool] = {}

    def footprint(self, seen: Observation, parts_folder: str) -> Footprint:
        """Returns the footprint of a step that has succeeded, and stores its large parts in that folder."""
        real_paths = {path: os.path.realpath(path) for path in self._named}
        folders = [real_paths[path] for path, stamp in self._named.items() if stat.S_ISDIR(stamp[0])]
        zones = Zones(self._watch, self._environment, folders)
        _count_sources(seen.files)
        made = _made_by_step(seen.files)
        inputs, software = _Collector(), {}
        printer, programs, wrote, changed = Printer(), [], list[str](), list[str]()
        named = set(real_paths.values())
        for path, (use, before) in seen.files.items():
            zone = Zone.USER if path in named else zones.of(path)
            if use & uses.RAN and before and zone is not Zone.NONE:
                programs.append(self._shown(path))
            if zone is Zone.NONE or (path in made and self._is_in_workspace(path)):
                continue
            if path in made:
                if zone is Zone.USER and (before or made[path]):
                    (wrote if _is_result(path, made[path]) else changed).append(self._shown(path))
            elif use & _CONTENT and before and stat.S_ISREG(before[0]):
                if zone is Zone.SOFTWARE:
                    software[path] = [before[1], before[2]]
                else:
                    inputs.add("files", self._shown(path), printer.as_it_was(path, before))
            elif zone is Zone.USER and use & (_CONTENT | uses.LOOKED) and self._look_counts(path):
                inputs.add("sizes", self._shown(path), _size(path, before))
        for path, target in seen.links.items():
            is_on_the_way = any(is_within(given, path) for _, given in self._anchors)
            if zones.of(path) is Zone.USER and path not in made and not is_on_the_way:
                inputs.add("links", self._shown(path), target)
        for folder, listed in self._listings(seen, zones, made):
            inputs.add("listings", self._shown(folder), listed)
        for path, real in real_paths.items():
            if not seen.files.get(real, (0,))[0] & _CONTENT or real in made:
                inputs.add("files", path, self._named_print(path, real in made, seen, printer))
        inline, *parts = inputs.parts()
        return Footprint(
            inline,
            [store_part(parts_folder, part) for part in parts],
            store_part(parts_folder, Inputs(dict(sorted(software.items())))) if software else "",
            programs,
            wrote,
            changed,
            self._watch.variables,
            seen.gap,
        )

    def _named_print(
        self, path: str, is_made: bool, seen: Observation, printer: Printer
    ) -> Fingerprint | None:
        """Returns the fingerprint by which something that the command names counts, if it does."""
        before, is_declared = self._named[path], path in self._declared
        if stat.S_ISDIR(before[0]):
            if not seen.gap:
                return None  # It counts by what was read in it.
            is_result = is_within(path, self._watch.out)
            if not is_result and written_since(path, self._began_ns):
                return CHANGED if is_declared else None
            return folder_print(path, self._workspace or "")
        found = printer.as_it_was(path, before)
        # Unobserved, a file that has changed is taken for one that the step writes.
        return None if (is_made or (seen.gap and found is CHANGED)) and not is_declared else found

    def _listings(
        self, seen: Observation, zones: Zones, made: Collection[str]
    ) -> Iterator[tuple[str, Listed]]:
        folders = [
            folder
            for folder in seen.listings
            if zones.of(folder) in (Zone.USER, Zone.SCRATCH)
            and folder not in zones.temporary
            and not (folder in made or self._is_in_workspace(f"{folder}/"))
        ]
        used = _used_in_folders(seen.files, made) if folders else {}
        module_path = {
            os.path.realpath(folder) for folder in self._environment.get("PYTHONPATH", "").split(":")
        }
        for folder in folders:
            use, chosen = seen.files[folder][0] & _LISTING, used.get(folder, set())
            names = [name for name in seen.listings[folder] if f"{folder}/{name.rstrip('/')}" not in made]
            has_modules = holds_code(chosen) or folder in module_path or "/lib/python" in folder
            is_search = has_modules and not use & (uses.LISTED | uses.GLOBBED)
            if use == uses.GLOBBED and (globs := self._watch.globs.get(self._shown(folder))):
                rule = Listed((), globs)
            else:
                rule = like_those_used(names, chosen, is_search)
            if (rule.patterns or rule.takes_any) and not (is_search and use == uses.IMPORTED):
                yield folder, rule._replace(names=rule.among(names))

    def _look_counts(self, path: str) -> bool:
        """Tells whether it matters that a file is there or not. The folders on the way to the project are."""
        return not (self._is_in_workspace(path) or any(is_within(real, path) for real, _ in self._anchors))

    def _is_in_workspace(self, path: str) -> bool:
        """Tells whether a file is in the step's own workspace, and not in another job's inside that."""
        if not (self._workspace and is_within(path, self._workspace)):
            return False
        if (folder := path.rpartition("/")[0]) not in self._is_own_folder:
            self._is_own_folder[folder] = enclosing_workspace(folder) in (self._workspace, None)
        return self._is_own_folder[folder] or path == self._workspace

    def _shown(self, path: str) -> str:
        for real, given in self._aliases:
            if is_within(path, real):
                return given + path[len(real) :]
        return path


class _Collector:
    """Collects inputs by the folder or the environment that they are in."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[str, dict[str, object]]] = defaultdict(lambda: defaultdict(dict))

    def add(self, field: str, path: str, value: object) -> None:
        if value is not None:
            environment, found, _ = path.partition("/lib/")
            folder = environment if found else path if field == "listings" else path.rpartition("/")[0]
            self._groups[folder][field][path] = value

    def parts(self) -> list[Inputs]:
        """Returns what is kept in the journal itself, and then each part that other jobs may share."""
        rest: dict[str, dict[str, object]] = defaultdict(dict)
        parts = []
        for group in self._groups.values():
            if _count(group) >= _SHARED_FROM:
                parts.append(group)
                continue
            for field, values in group.items():
                rest[field].update(values)
        chosen = [{}, *parts, rest] if _count(rest) > _MOST_INLINE else [rest, *parts]
        return [Inputs(**{field: dict(sorted(each[field].items())) for field in each}) for each in chosen]  # type: ignore[arg-type]


def _count(group: Mapping[str, Mapping[str, object]]) -> int:
    listed = (each.names for each in group.get("listings", {}).values() if isinstance(each, Listed))
    return sum(map(len, (*group.values(), *listed)))


def _stamp(path: str, follow: bool) -> Stamp | None:
    try:
        return stamp_of(os.stat(path, follow_symlinks=follow))
    except OSError:
        return None


def _count_sources(files: dict[str, tuple[int, Stamp | None]]) -> None:
    """Counts the source of each compiled Python module as read, though Python only looks at it."""
    for path in [path for path in files if path.endswith(".pyc")]:
        folder, _, name = path.rpartition("/__pycache__/")
        if known := files.get(source := f"{folder}/{name.partition('.')[0]}.py"):
            files[source] = (known[0] | uses.READ, known[1])


def _made_by_step(files: Mapping[str, tuple[int, Stamp | None]]) -> dict[str, Stamp | None]:
    """Finds what the step made, changed or removed, with how each is now. Opening to write is not enough."""
    made = {}
    for path, (use, before) in files.items():
        if use & _WRITING:
            now = _stamp(path, follow=False)
            is_same_folder = before and now and stat.S_ISDIR(before[0]) and before[3] == now[3]
            if not is_same_folder and (now != before or not use & _CONTENT or not before):
                made[path] = now
    # What lies in a folder that it made came there with that folder, as by a rename.
    folders = {path for path, now in made.items() if not now or stat.S_ISDIR(now[0])}
    is_inside: dict[str, bool] = {"": False}

    def is_made(folder: str) -> bool:
        if folder not in is_inside:
            is_inside[folder] = folder in folders or is_made(folder.rpartition("/")[0])
        return is_inside[folder]

    inside = (path for path in files if folders and path not in made and is_made(path.rpartition("/")[0]))
    return made | {path: _stamp(path, follow=False) for path in inside}


def _used_in_folders(
    files: Mapping[str, tuple[int, Stamp | None]], made: Collection[str]
) -> dict[str, set[str]]:
    """Returns, for each folder, the names in it that the step used, or below which it used something."""
    used: dict[str, set[str]] = defaultdict(set)
    for path, (_, before) in files.items():
        folder, _, name = path.rpartition("/")
        is_new = folder not in used
        if path not in made:
            used[folder].update([name + "/" * stat.S_ISDIR(before[0])] if before else [])
            while is_new and folder:
                folder, _, name = folder.rpartition("/")
                is_new = folder not in used
                used[folder].add(f"{name}/")
    return used


def _is_result(path: str, now: Stamp | None) -> bool:
    """Tells a file that a step made outside its workspace from a log, or from a cache in a hidden folder."""
    folder, _, name = path.rpartition("/")
    is_cache = folder.rpartition("/")[2][:1] == "." or "/.cache/" in path or "/.git/" in path
    return bool(now and not stat.S_ISDIR(now[0]) and not is_cache and not name.endswith((".log", ".lock")))


def _size(path: str, stamp: Stamp | None) -> int:
    if not stamp:
        return ABSENT
    return stamp[1] if stat.S_ISREG(stamp[0]) and not is_clutter(os.path.basename(path)) else ANY_SIZE
