"""OUT, the folder of a protocol's workspaces."""

import contextlib
import os
from collections.abc import Iterator

from jobfit.formats.journals import FOLDER, journal_path
from jobfit.model.errors import InputError
from jobfit.model.states import UNFINISHED
from jobfit.queue.batches import batches_in, child_batches, with_descendants
from jobfit.queue.jobs import NewJob, Selection, select_jobs
from jobfit.queue.store import Store
from jobfit.system.caller import Caller
from jobfit.system.files import replace_file

_DEFAULT_PARENT = "jobfit-runs"


class OutWasTaken(Exception):
    """Another submission made the same numbered folder first."""


class WorkspaceInUse(InputError):
    """An unfinished job of another submission has the workspace."""


def next_free_out(cwd: str) -> str:
    parent = os.path.join(cwd, _DEFAULT_PARENT)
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


def _mark(out: str) -> str:
    """A purge, git and some ways of copying drop empty folders, so the mark is a file."""
    return os.path.join(out, FOLDER, "out")


@contextlib.contextmanager
def created_out(out: str, must_be_new: bool, caller: Caller) -> Iterator[None]:
    """If the submission fails, the folders made for it are removed again."""
    mark = _mark(out)
    missing, path = [], mark
    while not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    try:
        os.makedirs(out, exist_ok=not must_be_new)
        os.makedirs(os.path.join(out, FOLDER), exist_ok=True)
        replace_file(mark, b"jobfit keeps a protocol's results in the folder above.\n", 0o666)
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
        self._jobs = {job.spec.workspace: (job.id, job.state) for job in select_jobs(store, selection)}
        self._parents = {batch.parent for ids in batches for batch in child_batches(store, *ids)}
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
        return new
