"""Which waiting steps may go to a cluster, and how their attempts are opened."""

from collections import Counter

from jobfit.backends.heads import Candidate
from jobfit.backends.opening import intent_for, open_attempt
from jobfit.backends.service import Context
from jobfit.formats.layout import QUEUE_HOST_VARIABLE
from jobfit.formats.orders import Order
from jobfit.model.states import BackendName
from jobfit.policy.sizing import Sizing
from jobfit.queue.attempts import named_in_use


def contested_in_use(context: Context, cluster: str) -> Counter[str]:
    """Returns the named resources in use. They are counted only if a waiting step needs one."""
    is_wanted = any(head.job.next_step.need.resources for head in context.heads.on(cluster))
    return named_in_use(context.store) if is_wanted else Counter()


def may_go(context: Context, head: Candidate, in_use: Counter[str]) -> bool:
    if context.heads.is_held_back(head):
        return False
    for name, count in head.job.next_step.need.resources.items():
        if in_use[name] + count > context.pool.named.get(name, 0):
            context.heads.explain(head, "resource", f"it needs {count} of {name}")
            return False
    return True


def open_remote(context: Context, head: Candidate, backend: BackendName, sizing: Sizing) -> Order | None:
    """Opens a head's attempt on a cluster. Returns None if it is skipped, or cannot start after all."""
    variables = {QUEUE_HOST_VARIABLE: context.store.layout.host}
    return open_attempt(context, head, intent_for(head, backend, sizing), sizing.threads, variables)
