"""What a submission would run, and with what. It changes nothing."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from jobfit.backends.lookup import backend_for
from jobfit.backends.models import load_model
from jobfit.command.build import Command, build_command, input_bytes
from jobfit.command.needs import steps_of
from jobfit.command.scope import Scope
from jobfit.command.values import values_of
from jobfit.model.plan import JobSpec, Step
from jobfit.model.resources import Resources
from jobfit.model.runs import Features
from jobfit.model.text import as_unicode
from jobfit.operations.submission import Checked, jobs_with_progress
from jobfit.queue.jobs import folder_of
from jobfit.queue.store import Store
from jobfit.schedulers.arrays import Size
from jobfit.settings.config import Config


class PlannedStep(NamedTuple):
    step: Step
    command: Command
    grant: Resources
    why_granted: str
    size: Size | None
    """This is what a scheduler is asked for, if the step goes to one."""
    will_run: bool
    why: str | None
    """In an OUT that was used before, this says why it runs again, or need not."""


class PlannedJob(NamedTuple):
    spec: JobSpec
    steps: Sequence[PlannedStep]


def notices_of(store: Store, config: Config, checked: Checked) -> list[str]:
    return [*checked.notices, *backend_for(store, config, checked.cluster).dry_run_notices()]


def planned_jobs(store: Store, config: Config, checked: Checked) -> Iterator[PlannedJob]:
    for _ in checked.expansion.jobs():  # a mistake in the last row must show before anything is printed
        pass
    return _plan_each(store, config, checked)


def _plan_each(store: Store, config: Config, checked: Checked) -> Iterator[PlannedJob]:
    expansion = checked.expansion
    backend_on = cache(partial(backend_for, store, config))
    names = checked.kinds.names
    model_of = cache(lambda kind: load_model(store, kind, names[kind].family if kind in names else None))
    each = cache(lambda: [spec.workspace or "" for spec in expansion.jobs()])
    for plan, spec, progress in jobs_with_progress(store, checked):
        steps, first = [], len(progress.finished) if progress else 0
        for index, step in enumerate(steps_of(plan, spec)):
            scope = Scope(
                plan, spec, 0, index, outputs=None, each=each, workspace_of=partial(folder_of, store)
            )
            backend = backend_on(step.cluster_in(checked.cluster))
            features = Features(input_bytes(scope), values_of(plan, spec, index))
            sizing, size = backend.size(step, features, model_of(as_unicode(step.kind)), expansion.count)
            grant = sizing.grant
            command = build_command(scope._replace(threads=sizing.threads, memory_bytes=grant.memory_bytes))
            why = progress and (
                "up to date" if index < first else progress.why if index == first else "an earlier step runs"
            )
            steps.append(PlannedStep(step, command, grant, sizing.why, size, index >= first, why))
        yield PlannedJob(spec, steps)
