"""What a submission would run, and with what. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from jobfit.model.plan import JobSpec, Step
from jobfit.model.text import as_unicode
from jobfit.operations.submission import Checked, standings
from jobfit.operations.workers import current_pool
from jobfit.policy.estimator import KindModel
from jobfit.policy.sizing import Situation, Sizing, size_step
from jobfit.protocol.render import input_bytes, render
from jobfit.protocol.scope import Scope
from jobfit.settings.config import Config
from jobfit.state.history import load_runs
from jobfit.state.jobs import folder_of
from jobfit.state.store import Store


class PlannedStep(NamedTuple):
    step: Step
    command: str
    sizing: Sizing
    will_run: bool
    why: str | None
    """In an OUT that was used before: why it runs again, or need not."""


class PlannedJob(NamedTuple):
    spec: JobSpec
    steps: Sequence[PlannedStep]


def planned_jobs(store: Store, config: Config, checked: Checked) -> Iterator[PlannedJob]:
    for _ in checked.expansion.jobs():  # a mistake in the last row must show before anything is printed
        pass
    return _plan_each(store, config, checked)


def _plan_each(store: Store, config: Config, checked: Checked) -> Iterator[PlannedJob]:
    expansion = checked.expansion
    pool = current_pool(store, config, with_gpus=False)
    situation = Situation(pool.resources, pool.scale, pool.memory_bytes, expansion.count)
    model_of = cache(lambda kind: KindModel(load_runs(store, as_unicode(kind))))
    each = cache(lambda: [spec.workspace or "" for spec in expansion.jobs()])
    for plan, spec, standing in standings(store, checked):
        steps, first = [], len(standing.finished) if standing else 0
        for index, step in enumerate(spec.steps(plan)):
            scope = Scope(
                plan, spec, 0, index, outputs=None, each=each, workspace_of=partial(folder_of, store)
            )
            sizing = size_step(step, input_bytes(scope), model_of(step.kind), situation)
            command = render(scope._replace(threads=sizing.threads, memory_bytes=sizing.grant.memory_bytes))
            why = standing and (
                "up to date" if index < first else standing.why if index == first else "an earlier step runs"
            )
            steps.append(PlannedStep(step, command.display, sizing, index >= first, why))
        yield PlannedJob(spec, steps)
