"""Decides whether a step that ended at its checkpoint goes on, and what its allocations add up to."""

from collections.abc import Sequence
from itertools import takewhile

from jobfit.formats.records import Exit
from jobfit.queue.attempts import Attempt, attempts_so_far
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import StoredJob
from jobfit.queue.verdicts import Verdict

# A step that starts over each time would never end. With no handler, that is the likelier.
_MOST_ALLOCATIONS, _MOST_WITH_NO_HANDLER = 200, 5


def earlier_parts(store: Store, job: StoredJob) -> Sequence[Attempt]:
    """Returns the latest unbroken run of attempts of the job's step that ended at a checkpoint."""
    if not job.next_step.need.checkpoint:
        return ()
    closed = [attempt for attempt in attempts_so_far(store, job) if attempt.outcome]
    return list(takewhile(lambda a: a.step == job.step and a.outcome == "paused", reversed(closed)))


def at_checkpoint(job: StoredJob, ending: Exit, verdict: Verdict, parts_before: int) -> Verdict:
    """Returns the verdict, which is `paused` if the step goes on in a new allocation."""
    checkpoint = job.next_step.need.checkpoint
    is_unfinished = verdict.reason in ("exit", "signal") or verdict.outcome == "lost"
    if not (checkpoint and (verdict.reason == "timeout" or (ending.signalled and is_unfinished))):
        return verdict
    is_uncaught = ending.signalled == "uncaught"
    if parts_before + 1 < (_MOST_WITH_NO_HANDLER if is_uncaught else _MOST_ALLOCATIONS):
        return Verdict("paused", None, "it reached its checkpoint, and goes on in a new allocation")
    why = f", and nothing in it handles {checkpoint.signal}" * is_uncaught
    detail = f"it is unfinished after {parts_before + 1} allocations{why}. If it does get further, resume it"
    return Verdict("failed", "timeout", detail)
