"""Very short steps go to a keeper several at a time, to run one after another under one grant.

Alone, such a step costs the worker as much as it costs to run, and its slot stands empty meanwhile. Each
follower is an attempt of its own and waits until its record is won, so it can still be killed or held.
"""

from itertools import takewhile

from jobfit.backends.heads import Candidate
from jobfit.backends.local.admission import Admission, Admitted
from jobfit.backends.service import Context
from jobfit.model.plan import LOCAL
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob, first_in_lane
from jobfit.queue.lanes import ready_ids

_LASTS_S = 0.05  # by which a convoy may delay whatever else becomes ready
_LONGEST = 32
_LEAST_BACKLOG = 2 * _LONGEST  # the end of a queue is spread over all slots


def _starts_alone(store: Store, job: StoredJob) -> bool:
    """Tells whether it has a workspace or is paced. A convoy of calls takes one place in their group."""
    batch = get_batch(store, job.batch)
    return bool(job.spec.workspace) or (batch._replace(group_name=None) if job.plan.calls else batch).is_paced


def followers_of(context: Context, admission: Admission, choice: Admitted, now: float) -> list[Candidate]:
    """Returns the next jobs of the chosen head's lane, as far as the planner would have started them too."""
    store, head, sizing = context.store, choice.candidate, choice.sizing
    length = min(_LONGEST, int(_LASTS_S / max(sizing.expected_s or _LASTS_S, 1e-6)))
    is_simple = not (_starts_alone(store, head.job) or sizing.grant.disk_bytes or sizing.grant.gpus)
    # Other hosts take an attempt with no record for one that its worker has abandoned.
    if length < 2 or not is_simple or store.layout.is_shared:
        return []
    if len(ready_ids(store, head.lane.id, _LEAST_BACKLOG)) < _LEAST_BACKLOG:
        return []
    if head not in (heads := context.heads.on(LOCAL)):  # it is passing the head of its lane
        return []
    others = [other.job for other in heads if other is not head]
    rival = min(((-job.priority, job.id) for job in others), default=None)
    jobs = takewhile(
        lambda job: (
            not _starts_alone(store, job)
            and job.priority == head.job.priority
            and not (rival and rival < (-job.priority, job.id))
        ),
        first_in_lane(store, head.lane.id, length)[1:],
    )
    candidates = context.heads.with_input_sizes([Candidate(store, head.lane, job) for job in jobs])

    follows_values = bool(context.models.of(head.lane.kind).findings())

    def has_same_grant(each: Candidate) -> bool:
        same_input = each.features.input_bytes == head.features.input_bytes
        return (same_input and not follows_values) or admission.grant_for(each, now) == sizing.grant

    return list(takewhile(has_same_grant, candidates))
