"""When this machine will have finished its queue."""

from collections import defaultdict

from jobfit.backends.lookup import backend_for
from jobfit.command.values import values_of
from jobfit.model.plan import EMPTY
from jobfit.model.runs import Features
from jobfit.model.text import as_unicode
from jobfit.policy.forecast import Finish, Work, seconds_to_finish
from jobfit.policy.learning.estimator import KindModel
from jobfit.policy.sizing import Situation, size_step
from jobfit.queue.attempts import Attempt, open_attempts
from jobfit.queue.batches import get_batch
from jobfit.queue.db.store import Store
from jobfit.queue.history.runs import load_runs
from jobfit.queue.jobs import StoredJob, find_job
from jobfit.queue.samples import sample_waiting
from jobfit.settings.config import Config
from jobfit.settings.pool import Pool

_MOST_KINDS = 40  # each costs a millisecond or two


def forecast(store: Store, config: Config, pool: Pool, now: float) -> Finish | None:
    """Estimates the end of the jobs that are not held. Returns None if none has a learned duration."""
    tally = _Tally(store, config, pool, now)
    for attempt in open_attempts(store):
        if attempt.started_at is not None and (job := find_job(store, attempt.job)):
            tally.add(job, 1, attempt)
    sample, weight = sample_waiting(store)
    for job in sample:
        if job.owner is None:
            tally.add(job, weight, None)
    return tally.forecast()


class _Tally:
    """Counts the steps that are alike."""

    def __init__(self, store: Store, config: Config, pool: Pool, now: float) -> None:
        self._store = store
        self._config = config
        self._situation = Situation(pool.resources, pool.scale, pool.memory_bytes, pool.millicpus)
        self._now = now
        self._models: dict[str, KindModel] = {}
        self._work: dict[tuple[int, str], Work] = {}
        self._counts: defaultdict[tuple[int, str], float] = defaultdict(float)
        self._is_complete = True

    def add(self, job: StoredJob, weight: float, running: Attempt | None) -> None:
        batch = get_batch(self._store, job.batch)
        if (
            not backend_for(self._store, self._config, batch.cluster).uses_pool
            or (batch.start_at or 0) > self._now
        ):
            self._is_complete = False
            return
        then_s = 0.0
        for index in reversed(range(job.step, len(job.steps))):
            work = self._sized(job, index, running if index == job.step else None)
            if work.seconds is None:
                self._is_complete = False
                continue
            work = work._replace(then_s=then_s, max_running=batch.max_running)
            key = (max(1, job.plan.depth) if job.closed_gates and not running else 0, repr(work))
            self._work[key] = work
            self._counts[key] += weight
            then_s += work.seconds or 0.0

    def forecast(self) -> Finish | None:
        """Adds up the time left, taking jobs that wait for others to follow the rest, stage by stage."""
        total_s = 0.0
        for depth in sorted({key[0] for key in self._work}):
            work = [
                alike._replace(steps=round(self._counts[key]))
                for key, alike in self._work.items()
                if key[0] == depth
            ]
            seconds = seconds_to_finish(work, self._situation.pool)
            if seconds is None:
                return None
            total_s += seconds
        return Finish(self._now + total_s, self._is_complete) if total_s else None

    def _sized(self, job: StoredJob, index: int, running: Attempt | None) -> Work:
        step = job.steps[index]
        if step.kind not in self._models and len(self._models) < _MOST_KINDS:
            self._models[step.kind] = KindModel(load_runs(self._store, as_unicode(step.kind)))
        model = self._models.get(step.kind) or KindModel()
        values = values_of(job.plan, job.spec, index) if model.runs and model.findings() else EMPTY
        sizing = size_step(
            step, Features(running.input_bytes if running else None, values), model, self._situation
        )
        if running is None or sizing.expected_s is None:
            return Work(1, sizing.grant, sizing.expected_s)
        age_s = self._now - (running.started_at or self._now)
        left_s = max(0.0, sizing.expected_s - age_s) if age_s < 2 * sizing.expected_s + 1 else None
        return Work(1, running.grant._replace(named=step.need.resources), left_s)
