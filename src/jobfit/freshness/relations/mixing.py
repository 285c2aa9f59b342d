"""Keeps a job from building on results that no run from scratch would have made."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from jobfit.command.paths import is_within
from jobfit.command.scope import Scope
from jobfit.formats.codec import Undecodable
from jobfit.freshness.fingerprints import CHANGED, Fingerprint, is_unchanged
from jobfit.freshness.footprint import Inputs, load_part, parts_folder
from jobfit.freshness.journal import Journal, recall_journal
from jobfit.freshness.relations.neighbours import job_folder
from jobfit.model.errors import InputError
from jobfit.system.nfs import fresh, one_look

MIXED: Fingerprint = [-2, *CHANGED[1:]]
"""The fingerprint of a file of which a step's children read different versions."""
_MOST_FOLLOWED = 20
_MESSAGE = "{} ran with different versions of {}. `jobfit resume` runs the older ones again"


@one_look()
def refuse_mixed(scope: Scope) -> None:
    """Raises InputError if the jobs that the scope's job needs cannot be merged as they are."""
    needed = {
        each: None for link in scope.plan.links for each in scope.job.workspaces_of(scope.plan, link.key)
    }
    for workspace in needed:
        if spoiled := (journal := recall_journal(workspace)).spoiled:
            raise InputError(
                f"{workspace}/{spoiled[0]} was changed after it was made. `jobfit resume` makes it again"
            )
        if why := mixed_children(workspace, journal):
            raise InputError(why)
    versions: dict[str, dict[object, tuple[str, Sequence[int] | str]]] = defaultdict(dict)
    written: set[str] = set()
    for workspace, inputs in _inputs_behind(scope, list(needed), written) if len(needed) > 1 else ():
        for path, found in inputs.files.items():
            # One that was saved while the step ran has no size, and is like no other.
            versions[path][workspace if found[0] < 0 else (*found,)] = workspace, found
        for path, target in inputs.links.items():
            versions[path][target] = workspace, target
    for path, each in versions.items():
        differs = len(each) > 1 and path not in written and os.path.exists(fresh(path))
        if differs and not all(_is_as_then(path, then, workspace) for workspace, then in each.values()):
            raise InputError(_MESSAGE.format("the jobs that it merges", path))


def mixed_children(workspace: str, journal: Journal) -> str | None:
    """Says which file the children of a job read in different versions, if they did."""
    for entry in journal.steps:
        for path, found in as_accepted(entry.read.inputs, entry.accepted).files.items():
            if found[0] == MIXED[0] and os.path.exists(fresh(path)):
                return _MESSAGE.format(f"the children of {workspace}", path)
    return None


def as_accepted(inputs: Inputs, accepted: Inputs) -> Inputs:
    """Returns the inputs as if the step had read the versions that `--accept` let pass."""
    if not accepted.files:
        return inputs
    return inputs._replace(
        files={path: accepted.files.get(path, found) for path, found in inputs.files.items()},
        links={path: target for path, target in inputs.links.items() if path not in accepted.files},
    )


def _inputs_behind(scope: Scope, workspaces: list[str], written: set[str]) -> Iterator[tuple[str, Inputs]]:
    """Yields what these jobs read outside OUT, and the jobs before them. Adds their writes to `written`."""
    out, seen = scope.plan.out or "", set(workspaces)
    for workspace in workspaces:  # The list grows meanwhile.
        for entry in recall_journal(workspace).steps:
            written.update(entry.read.wrote, entry.read.changed)
            found = [_divided(out, entry.read.inputs)]
            for name in (name for name in entry.read.parts if name not in seen):
                seen.update(() if entry.accepted_at else [name])
                with contextlib.suppress(OSError, Undecodable):  # The check finds that.
                    found.append(_divided_part(out, name))
            for inputs, sources in found:
                yield workspace, as_accepted(inputs, entry.accepted)
                new = [each for stage in scope.plan.indirect_stages for each in sources.get(stage, ())]
                workspaces += (each for each in new if each not in seen)
                seen.update(new)


def _divided(out: str, inputs: Inputs) -> tuple[Inputs, dict[str, list[str]]]:
    """Returns the inputs outside OUT, and by stage the jobs whose results are the others.

    The jobs that one job has merged were compared when it started, so a few of them stand for the rest.
    """
    files = {path: found for path, found in inputs.files.items() if not is_within(path, out)}
    links = {path: target for path, target in inputs.links.items() if not is_within(path, out)}
    sources: dict[str, list[str]] = {}
    for stage, folder in dict.fromkeys(job_folder(out, path) for path in inputs.files if path not in files):
        if len(known := sources.setdefault(stage, [])) < _MOST_FOLLOWED:
            known.append(folder)
    return Inputs(files, links=links), sources


@functools.lru_cache(maxsize=32)
def _divided_part(out: str, name: str) -> tuple[Inputs, dict[str, list[str]]]:
    return _divided(out, load_part(parts_folder(out), name))


def _is_as_then(path: str, then: Sequence[int] | str, workspace: str) -> bool:
    if isinstance(then, str):
        return os.path.islink(path) and os.readlink(path) == then
    return is_unchanged(path, then, workspace)
