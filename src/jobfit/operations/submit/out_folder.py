"""OUT, the folder of a protocol's workspaces."""

import contextlib
import os
from collections.abc import Iterator

from jobfit.freshness.fingerprints import DEFAULT_PARENT
from jobfit.freshness.journal import journal_path, recall_journal
from jobfit.hosts.ownership import ALLOCATION_HAS_ENDED, left_in_allocations, take
from jobfit.model.errors import InputError
from jobfit.model.plan import FOLDER
from jobfit.model.states import UNFINISHED
from jobfit.model.text import first_few
from jobfit.protocol.parts import Expansion
from jobfit.queue.batches import batches_in, child_batches, with_descendants
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import NewJob, Selection, select_ids, select_jobs
from jobfit.queue.lifecycle import end_job
from jobfit.queue.order.links import links_from
from jobfit.system.caller import Caller
from jobfit.system.files import names_in, replace_file

_EXPLANATION = "jobfit keeps a protocol's results in the folder above.\n"
_MOST_SHOWN = 5


class OutWasTaken(Exception):
    """Another submission made the same numbered folder first."""


class WorkspaceInUse(InputError):
    """An unfinished job of another submission has the workspace."""


def next_free_out(cwd: str) -> str:
    parent = os.path.join(cwd, DEFAULT_PARENT)
    try:
        numbers = [int(name) for name in os.listdir(parent) if name.isascii() and name.isdecimal()]
    except OSError:
        numbers = []
    return os.path.join(os.path.realpath(parent), f"{max(numbers, default=0) + 1:03}")


def check_out(out: str) -> bool:
    """Tells whether jobfit has used the folder before. One that holds other files is refused."""
    try:
        names = os.listdir(out)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise InputError(
            f"cannot use {out} for the results: {error.strerror}. Choose another --out."
        ) from None
    if names and FOLDER not in names:
        raise InputError(f"{out} holds other files and was not made by jobfit. Choose a new or empty --out.")
    if os.path.exists(journal_path(out)) and not os.path.exists(_mark(out)):
        raise InputError(f"{out} is the workspace of a job. Choose a new --out, or the folder above it.")
    return bool(names)


def check_maker(expansion: Expansion) -> None:
    """Refuses an OUT that holds another protocol's results, if either of the two has stages."""
    out = expansion.plan.out or ""
    try:
        with open(_mark(out), "rb") as file:
            kind, _, name = os.fsdecode(file.read()).removeprefix(_EXPLANATION).rstrip("\n").partition(": ")
    except OSError:
        return
    if name != expansion.name and (expansion.plan.stage or kind == "stages"):
        maker = f"the protocol {name!r}" if name else "another protocol"
        raise InputError(
            f"{out} holds the results of {maker}. Choose another --out, or add --force to replace them."
        )


def what_is_replaced(expansion: Expansion) -> list[str]:
    """Says which merged results are about to lose rows that they had."""
    linked = [part for part in expansion.parts if part.plan.links]
    if not linked:
        return []
    out = expansion.plan.out or ""
    planned = {*expansion.left_out, *(job.workspace for job in expansion.jobs())}
    folders = [f"{out}/{plan.stage}" for plan in expansion.plans] if expansion.plan.stage else [out]
    present = (f"{folder}/{name}" for folder in folders for name in names_in(folder))
    if not (
        absent := {path for path in present if path not in planned and os.path.exists(journal_path(path))}
    ):
        return []
    depth, lost, losers = min(absent).count("/") + 1, set[str](), []
    for job in (job for part in linked for job in part.jobs()):
        inputs = (path for entry in recall_journal(job.workspace or "").steps for path in entry.inputs)
        if used := absent.intersection("/".join(path.split("/")[:depth]) for path in inputs):
            lost |= used
            losers.append(job.name)
    if not losers:
        return []
    left_out = sorted(os.path.relpath(path, out) for path in lost)
    return [
        f"this replaces the results of {first_few(losers, _MOST_SHOWN, counts_rest=True)} with ones"
        f" that leave out {first_few(left_out, _MOST_SHOWN, counts_rest=True)}."
        f" To try a part, use --only or --until."
    ]


def _mark(out: str) -> str:
    """Returns the file that marks a folder as an OUT. An empty folder would not survive git or a purge."""
    return os.path.join(out, FOLDER, "out")


@contextlib.contextmanager
def created_out(expansion: Expansion, must_be_new: bool, caller: Caller) -> Iterator[None]:
    """Creates and marks OUT. If the submission then fails, the folders made for it are removed again."""
    out = expansion.plan.out or ""
    maker = f"{_EXPLANATION}{'stages' if expansion.plan.stage else 'steps'}: {expansion.name}\n"
    mark = _mark(out)
    missing, path = [], mark
    while not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    try:
        os.makedirs(out, exist_ok=not must_be_new)
        os.makedirs(os.path.join(out, FOLDER), exist_ok=True)
        replace_file(mark, os.fsencode(maker), 0o666)
        for path in {mark, *missing}:
            caller.apply_umask(path)
    except OSError as error:
        if must_be_new and error.filename == out and isinstance(error, FileExistsError):
            raise OutWasTaken from None
        raise InputError(f"cannot create {error.filename}: {error.strerror}. Choose another --out.") from None
    try:
        yield
    except WorkspaceInUse:
        raise  # that submission came at the same moment, and the folders are now its own
    except BaseException:
        for path in missing:
            with contextlib.suppress(OSError):
                (os.unlink if path == mark else os.rmdir)(path)
        raise


class Occupants:
    """Knows the earlier jobs whose workspaces are in one OUT. Their children work there too."""

    def __init__(self, store: Store, out: str) -> None:
        self._store = store
        batches = [batch.ids for batch in batches_in(store, out)]
        selection = Selection(batches, without_replaced=True)
        for job in left_in_allocations(store, selection):  # The same script may run in the next allocation.
            if take(store, job):
                end_job(store, job, "killed", None, ALLOCATION_HAS_ENDED)
        self._jobs = {job.spec.workspace: (job.id, job.state) for job in select_jobs(store, selection)}
        self._parents = {batch.parent for ids in batches for batch in child_batches(store, *ids)}
        self._has_unfinished = any(state in UNFINISHED for _, state in self._jobs.values())
        self.displaced: list[int] = []

    def take(self, new: NewJob) -> NewJob:
        """Notes the jobs that the new one displaces from its workspace, and returns it."""
        if (workspace := new.spec.workspace) not in self._jobs:
            return new
        family = [self._jobs[workspace]]
        if (parent := family[0][0]) in self._parents:
            selection = Selection(with_descendants(self._store, [(parent, parent)]), without_replaced=True)
            family = [(job.id, job.state) for job in select_jobs(self._store, selection)]
        for job_id, state in family:
            if state in UNFINISHED:
                raise WorkspaceInUse(
                    f"job {job_id} is still {state} in {workspace}, and two jobs cannot share a workspace."
                    " Wait for it, kill it, or choose another --out."
                )
            self.displaced.append(job_id)
        if self._has_unfinished:
            self._check_readers(parent, workspace)
        return new

    def _check_readers(self, job_id: int, workspace: str | None) -> None:
        ranges = [(gate.first_job, gate.last_job) for gate in links_from(self._store, job_id)]
        for reader in select_ids(self._store, Selection(ranges, UNFINISHED), limit=1):
            raise WorkspaceInUse(
                f"job {reader} has yet to finish reading {workspace}."
                f" Wait for it, kill it, or choose another --out."
            )
