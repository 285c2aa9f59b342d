"""The secrets of a stored job, which are masked in whatever is shown or recorded of it."""

import contextlib

from jobfit.formats.codec import Undecodable
from jobfit.model.secrets import mask, mask_values, secrets_of, secrets_of_environment
from jobfit.model.text import as_unicode, values_as_unicode
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob
from jobfit.queue.plans import load_environment


def known_secrets(store: Store, job: StoredJob) -> frozenset[str]:
    key = ("secrets", job.batch)
    if (inherited := store.recall(key)) is None:
        inherited = frozenset()
        with contextlib.suppress(Undecodable):  # The job fails for that, and has to be shown all the same.
            environment = load_environment(store, get_batch(store, job.batch).environment)
            inherited = secrets_of_environment(environment)
        store.remember(key, inherited)
    return secrets_of(job.plan, job.spec).union(inherited)


def shown_text(store: Store, job: StoredJob, text: str) -> str:
    """Returns a command, a message or a line of a log, as people may see it."""
    return as_unicode(mask(text, known_secrets(store, job)))


def shown_values(store: Store, job: StoredJob) -> dict[str, str]:
    values = job.spec.values
    return values_as_unicode(mask_values(values, known_secrets(store, job))) if values else {}
