"""Sifts what a step was seen to touch, and what its command names, into its footprint."""

import functools
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from jobfit.command.paths import is_within
from jobfit.formats import observations as uses
from jobfit.formats.observations import UNUSED, Notes, Observation, Stamp
from jobfit.formats.orders import Order, Watch
from jobfit.freshness.fingerprints import (
    CHANGED,
    Fingerprint,
    Fingerprinter,
    folder_print,
    stamp_at,
    written_since,
)
from jobfit.freshness.footprint import ABSENT, ANY_SIZE, Footprint, Inputs, store_part
from jobfit.freshness.inferring import code_in, in_order_of_time, module_names, sought_clutter
from jobfit.freshness.journal import enclosing_workspace
from jobfit.freshness.likeness import CODE, Listed, is_clutter, is_code, like_those_used
from jobfit.freshness.named import MODULE_PATHS
from jobfit.freshness.zones import Zone, Zones, program_on, real_folders
from jobfit.model.plan import FOLDER
from jobfit.system.nfs import one_look

_ANY = -1
_CONTENT = uses.READ | uses.RAN
_WRITING = uses.WROTE | uses.APPENDED
_LISTING = uses.LISTED | uses.GLOBBED | uses.COPIED | uses.SEARCHED | uses.IMPORTED
_SHARED_FROM, _MOST_INLINE, _MOST_HELD = 100, 200, 10_000
_SMALL_BYTES = 1 << 20


class Sifter:
    """Is made just before the step starts, when it notes how the files are that the command names."""

    def __init__(
        self, order: Order, watch: Watch, named: Iterable[str], declared: Collection[str] = ()
    ) -> None:
        """The `declared` among the `named` are inputs even if the step changes them itself."""
        self._watch, self._order, workspace = watch, order, order.workspace
        self._environment = environment = {**order.environment, **order.variables}
        self._declared = declared
        self._workspace = workspace and os.path.realpath(workspace)
        self._began_ns = time.time_ns()
        self._named = {path: stamp for path in named if (stamp := stamp_at(path))}
        # Paths are kept as the user wrote them, since that is how a moved project is recognised.
        anchors = [path for path in (workspace, watch.out, watch.origin) if path]
        self._anchors = [(os.path.realpath(path), path) for path in anchors]
        self._aliases = [(real, path) for real, path in self._anchors if real != path]
        # Each shell looks at the folder in which the submitter was before.
        visited = [*(real for real, _ in self._anchors), os.path.realpath(environment.get("OLDPWD") or "/")]
        self._on_the_way = {real.rsplit("/", up)[0] for real in visited for up in range(real.count("/") + 1)}
        self._is_own_folder: dict[str, bool] = {}

    @one_look()
    def footprint(self, seen: Observation, parts_folder: str) -> Footprint:
        """Returns the footprint of a step that has succeeded, and stores its large parts in that folder."""
        real_paths = {path: os.path.realpath(path) for path in self._named}
        folders = {real_paths[path] for path, stamp in self._named.items() if stat.S_ISDIR(stamp[0])}
        zones = Zones(self._watch, self._environment, folders)
        made = _made_by_step(seen.files)
        inputs, software = _Collector(functools.partial(store_part, parts_folder)), {}
        printer, programs, wrote, changed = Fingerprinter(), [], list[str](), list[str]()
        named, scripts = set(real_paths.values()), []
        for path, use, before in seen.files.having(_ANY):
            zone = Zone.USER if path in named else zones.of(path)
            if use & uses.RAN and before and zone is not Zone.NONE:
                programs.append(self._shown(path))
            if zone is Zone.NONE or (path in made and self._is_in_workspace(path)):
                continue
            if path in made:
                if zone is Zone.USER and (before or made[path]):
                    (wrote if _is_result(path, made[path]) else changed).append(self._shown(path))
            elif (
                before and stat.S_ISREG(before[0]) and (use & _CONTENT or self._is_source(path, before, zone))
            ):
                if zone is Zone.SOFTWARE:
                    software[path] = [before[1], before[2]]
                else:
                    inputs.add("files", self._shown(path), printer.as_it_was(path, before))
                    if (
                        (use & uses.RAN or path.endswith(CODE))
                        and "/lib/" not in path
                        and before[1] <= _SMALL_BYTES
                    ):
                        scripts.append(path)
            elif zone is Zone.USER and use & (_CONTENT | uses.LOOKED) and self._look_counts(path):
                inputs.add("sizes", self._shown(path), _size(path, before))
        for path, target in sorted(seen.links.items()):
            is_on_the_way = any(is_within(given, path) for _, given in self._anchors)
            if zones.of(path) in (Zone.USER, Zone.SCRATCH) and path not in made and not is_on_the_way:
                inputs.add("links", self._shown(path), target)
        self._add_listings(inputs, seen, zones, made, scripts)

        def may_be_ranked(path: str) -> bool:
            return zones.of(path) is Zone.USER and path not in made and self._look_counts(path)

        for older, newer in in_order_of_time(seen.files, may_be_ranked, self._watch.globs.get("", ()), named):
            inputs.add("older", self._shown(older), self._shown(newer))
        for path, real in real_paths.items():
            if real in folders or real in made or not seen.files.get(real, UNUSED)[0] & _CONTENT:
                inputs.add("files", path, self._named_print(path, real in made, seen, printer))
        return Footprint(
            *inputs.close(),
            store_part(parts_folder, Inputs(software)) if software else "",
            programs,
            wrote,
            changed,
            {name: each for name, each in self._watch.variables.items() if self._has_used(name, seen)},
            seen.gap,
            dict(self._found_on_path(seen, zones, made)),
        )

    def _found_on_path(
        self, seen: Observation, zones: Zones, made: Collection[str]
    ) -> Iterator[tuple[str, bool]]:
        ran = {path for path, _, before in seen.files.having(uses.RAN) if before and path not in made}
        folders = real_folders(self._watch.search_path)
        for path in sorted((*ran, *seen.links)):
            folder, _, name = path.rpartition("/")
            if folder in folders and os.path.realpath(path) in ran and program_on(folders, name) == path:
                shown = self._shown(path)
                if not any(is_within(shown, each) for each in self._watch.environments):
                    yield shown, zones.is_software(path)

    def _has_used(self, variable: str, seen: Observation) -> bool:
        """Tells whether a variable counts. A search path for modules does if a file was read below it."""
        if variable not in MODULE_PATHS:
            return True
        folders = map(os.path.realpath, self._environment.get(variable, "").split(":"))
        below = (path for folder in folders for path in seen.files.below(folder))
        return any(is_code(path) and seen.files.found(path) for path in below)

    def _named_print(
        self, path: str, is_made: bool, seen: Observation, printer: Fingerprinter
    ) -> Fingerprint | None:
        """Returns the fingerprint by which something that the command names counts, if it does."""
        before, is_declared = self._named[path], path in self._declared
        if stat.S_ISDIR(before[0]):
            if not (seen.gap or path in self._watch.environments):
                return None  # It counts by what was read in it, which in an image is out of sight.
            is_result = is_within(path, self._watch.out)
            if not is_result and written_since(path, self._began_ns):
                return CHANGED if is_declared else None
            return folder_print(path, self._workspace or "")
        found = printer.as_it_was(path, before)
        # Unobserved, a file that has changed is taken for one that the step writes.
        return None if (is_made or (seen.gap and found is CHANGED)) and not is_declared else found

    def _add_listings(
        self, inputs: "_Collector", seen: Observation, zones: Zones, made: Collection[str], scripts: list[str]
    ) -> None:
        folders = [
            folder
            for folder in sorted(seen.listings)
            if zones.of(folder) in (Zone.USER, Zone.SCRATCH)
            and folder not in zones.temporary
            and not (folder in made or self._is_in_workspace(f"{folder}/"))
        ]
        if not folders:
            return
        module_path = set(map(os.path.realpath, self._environment.get("PYTHONPATH", "").split(":")))
        code = f"{self._order.display}\n{code_in(scripts)}"
        modules, sought = sorted(module_names(seen, code)), sought_clutter(code)
        for folder in folders:
            use, shown = seen.files[folder][0] & _LISTING, self._shown(folder)
            names = sorted(seen.listings[folder].split("\0")[:-1])
            is_used = functools.partial(_is_used, seen.files, made, folder)
            has_modules = bool(use & (uses.IMPORTED | uses.SEARCHED)) and (
                folder in module_path or "/lib/python" in folder or any(map(is_used, filter(is_code, names)))
            )
            is_on_path = use & uses.IMPORTED and (has_modules or shown == self._order.cwd)
            if is_on_path and not seen.files.found(f"{folder}/__init__.py"):
                # Python goes by its listing, so it never asks for what would hide a module further on.
                for name in (each for stem in modules for each in (f"{stem}.py", f"{stem}/__init__.py")):
                    if name.removesuffix("__init__.py") not in names and f"{folder}/{name}" not in made:
                        inputs.add("sizes", f"{shown}/{name}", ABSENT, group=f"modules in {shown}")
            is_search = has_modules and not use & (uses.LISTED | uses.GLOBBED | uses.COPIED)
            if is_search and use == uses.IMPORTED:
                continue
            names = [name for name in names if f"{folder}/{name.rstrip('/')}" not in made]
            rule = self._rule(shown, use, names, is_used, is_search)
            rule = rule._replace(patterns=[*rule.patterns, *sought])
            if rule.patterns or rule.takes_any:
                inputs.add("listings", shown, rule._replace(names=rule.among(names)), group=shown)

    def _rule(
        self, folder: str, use: int, names: list[str], is_used: Callable[[str], bool], is_search: bool
    ) -> Listed:
        """Returns which names count in a folder that was listed in these ways."""
        values, globs = self._watch.globs.get("", ()), self._watch.globs.get(folder, ())
        if use & uses.COPIED:
            return Listed((), ("*", ".*"))
        if globs and use & ~uses.IMPORTED == uses.GLOBBED:
            # What the command's own globs do not explain, a script's may have found.
            exact = Listed((), globs)
            names = [name for name in names if not (exact.counts(name) or f"{folder}/{name}" in self._named)]
            rule = like_those_used(names, is_used, True, ())
        else:
            rule = like_those_used(names, is_used, is_search, values)
        return rule._replace(patterns=[*globs, *rule.patterns])

    def _is_source(self, path: str, before: Stamp, zone: Zone) -> bool:
        """Tells whether a look at a file may stand for its content: make and Python ask only for its time."""
        is_small = before[1] <= _SMALL_BYTES and not is_clutter(path.rpartition("/")[2])
        return path.endswith(".py") or (is_small and zone is Zone.USER and self._look_counts(path))

    def _look_counts(self, path: str) -> bool:
        """Tells whether it matters that a file is there. What is in `/` differs from node to node."""
        return not (path in self._on_the_way or path.count("/") == 1 or self._is_in_workspace(path))

    def _is_in_workspace(self, path: str) -> bool:
        """Tells whether a file is in the step's own workspace, and not in another job's inside that."""
        if not (self._workspace and is_within(path, self._workspace)):
            return False
        if (folder := path.rpartition("/")[0]) not in self._is_own_folder:
            above = folder.rpartition("/")[0]  # To climb anew from each folder of a deep tree takes minutes.
            if above in self._is_own_folder and not os.path.isdir(f"{folder}/{FOLDER}"):
                self._is_own_folder[folder] = self._is_own_folder[above]
            else:
                self._is_own_folder[folder] = enclosing_workspace(folder) in (self._workspace, None)
        return self._is_own_folder[folder] or path == self._workspace

    def _shown(self, path: str) -> str:
        for real, given in self._aliases:
            if is_within(path, real):
                return given + path[len(real) :]
        return path


class _Collector:
    """Collects inputs by the folder or the environment that they are in."""

    def __init__(self, store: Callable[[Inputs], str]) -> None:
        self._store = store
        self._groups: dict[str, dict[str, dict[str, object]]] = defaultdict(lambda: defaultdict(dict))
        self._parts: list[str] = []
        self._held = 0

    def add(self, field: str, path: str, value: object, group: str = "") -> None:
        if value is not None:
            environment, found, _ = path.partition("/lib/")
            folder = environment if found else group or path.rpartition("/")[0]
            self._groups[folder][field][path] = value
            self._held += 1
            if self._held == _MOST_HELD:
                self._parts.append(self._store(_merged(self._groups.values())))
                self._groups.clear()
                self._held = 0

    def close(self) -> tuple[Inputs, list[str]]:
        """Returns what is kept in the journal itself, and the name of each part that other jobs may share."""
        small = [group for group in self._groups.values() if _count(group) < _SHARED_FROM]
        parts = [[group] for group in self._groups.values() if _count(group) >= _SHARED_FROM]
        if sum(map(_count, small)) > _MOST_INLINE:
            small, parts = [], [*parts, small]
        return _merged(small), [*self._parts, *(self._store(_merged(part)) for part in parts)]


def _merged(groups: Iterable[Mapping[str, Mapping[str, object]]]) -> Inputs:
    fields: dict[str, dict[str, object]] = defaultdict(dict)
    for group in groups:
        for field, values in group.items():
            fields[field].update(values)
    return Inputs(**fields)  # type: ignore[arg-type]


def _count(group: Mapping[str, Mapping[str, object]]) -> int:
    listed = (each.names for each in group.get("listings", {}).values() if isinstance(each, Listed))
    return sum(map(len, (*group.values(), *listed)))


def _made_by_step(files: Notes) -> dict[str, Stamp | None]:
    """Finds what the step made, changed or removed, with how each is now. Opening to write is not enough."""
    made = {}
    for path, use, before in files.having(_WRITING):
        now = stamp_at(path, follow=False)
        is_same_folder = before and now and stat.S_ISDIR(before[0]) and before[3] == now[3]
        if not is_same_folder and (now != before or not use & _CONTENT or not before):
            made[path] = now
    # What lies in a folder that it made came there with that folder, as by a rename.
    folders = [path for path, now in made.items() if not now or stat.S_ISDIR(now[0])]
    inside = {path for folder in folders for path in files.below(folder) if path not in made}
    return made | {path: stamp_at(path, follow=False) for path in inside}


def _is_used(files: Notes, made: Collection[str], folder: str, name: str) -> bool:
    """Tells whether the step used what has this name in a folder, or something below it."""
    path = f"{folder}/{name.rstrip('/')}"
    return files.found(path) or (name[-1] == "/" and any(each not in made for each in files.below(path)))


def _is_result(path: str, now: Stamp | None) -> bool:
    """Tells a file that a step made outside its workspace from a log, or from a cache in a hidden folder."""
    folder, _, name = path.rpartition("/")
    is_cache = folder.rpartition("/")[2][:1] == "." or "/.cache/" in path or "/.git/" in path
    return bool(now and not stat.S_ISDIR(now[0]) and not is_cache and not name.endswith((".log", ".lock")))


def _size(path: str, stamp: Stamp | None) -> int:
    if not stamp:
        return ABSENT
    return stamp[1] if stat.S_ISREG(stamp[0]) and not is_clutter(os.path.basename(path)) else ANY_SIZE
