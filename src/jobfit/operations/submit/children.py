"""Jobs that another job submitted with --child."""

import hashlib
import json
import os
from collections.abc import Mapping

from jobfit.command.kinds import with_whole_kind
from jobfit.command.paths import is_within
from jobfit.formats.plans import plan_to_json
from jobfit.freshness.journal import children_mark
from jobfit.freshness.relations.offspring import ChildNote, leave_note, notes_folder
from jobfit.hosts.ownership import revive
from jobfit.model.states import RESUMABLE
from jobfit.operations.submit.checking import Checked
from jobfit.protocol.parts import Expansion
from jobfit.queue.batches import StoredBatch, earlier_children, get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.inheritance import protocol_step_above
from jobfit.queue.jobs import Selection, StoredJob, select_jobs
from jobfit.queue.order import gates
from jobfit.queue.plans import load_environment
from jobfit.system.files import replace_file


def child_key(checked: Checked) -> str:
    """Hashes a child submission, so that a later attempt of its parent is seen to repeat it."""
    expansion = checked.expansion
    digest = hashlib.sha256()
    first = expansion.plan._replace(out=None, steps=tuple(map(with_whole_kind, expansion.plan.steps)))
    shared = [plan_to_json(first), checked.submission.request.out, checked.after]
    digest.update(json.dumps(shared, default=dict).encode())
    for plan in (plan for plan in expansion.plans[1:] if plan.stage):
        digest.update(
            json.dumps(plan_to_json(plan._replace(out=None, indirect_stages=())), default=dict).encode()
        )
    for spec in (spec for part in expansion.parts if not part.plan.is_gather for spec in part.jobs()):
        # A line's step has the fields of the first release here, so that an upgrade does not change the key.
        step = spec.step and [*with_whole_kind(spec.step)[:5], spec.step.need[:7], *spec.step[6:19]]
        digest.update(json.dumps([spec.name, spec.values, spec.inputs, step], default=dict).encode())
    return digest.hexdigest()


def take_back_children(store: Store, parent: StoredJob, key: str) -> StoredBatch | None:
    """If an earlier attempt of the parent made this submission, resumes those jobs and returns their batch.

    Either way the parent's workspace is marked, so that it does not count as finished before they are.
    """
    _mark_workspace(parent)
    batch = earlier_children(store, parent.id, parent.serial, key)
    if batch:
        for job in select_jobs(store, Selection([batch.ids], RESUMABLE, without_replaced=True)):
            revive(store, job)
        gates.wait_for_children(store, parent.id, Selection([batch.ids]))
    return batch


def step_of_protocol(store: Store, parent: StoredJob) -> tuple[StoredJob, int] | None:
    """Returns the protocol's job and step for which the work of this parent's new children counts."""
    return (parent, parent.step) if parent.spec.workspace else protocol_step_above(store, parent)


def note_workspaces(
    store: Store, parent: StoredJob, key: str, expansion: Expansion, environment: Mapping[str, str]
) -> None:
    """Tells that step where these children work, if they are a protocol's."""
    if (out := expansion.plan.out) and (above := step_of_protocol(store, parent)):
        job, step = above
        workspace, given = (
            job.spec.workspace or "",
            load_environment(store, get_batch(store, job.batch).environment),
        )
        note = ChildNote(
            os.path.relpath(out, workspace) if is_within(out, workspace) else out,
            [os.path.relpath(each.workspace or out, out) for each in expansion.jobs()],
            own_variables=sorted({name for name, _ in given.items() ^ environment.items()}),
        )
        leave_note(f"{notes_folder(workspace, step)}/{key[:16]}.json", note)


def wait_for_children(store: Store, parent: StoredJob, batch: StoredBatch) -> None:
    """Has the parent wait for a batch that was in the queue already, as for its own children."""
    _mark_workspace(parent)
    gates.wait_for_children(store, parent.id, Selection([batch.ids]))


def _mark_workspace(parent: StoredJob) -> None:
    if parent.spec.workspace:
        replace_file(children_mark(parent.spec.workspace), b"", 0o666)
