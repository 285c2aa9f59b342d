"""The submit files that a submission would lead to, for `--dry-run` and `jobfit render`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobfit.backends.batch.orders import array_of, write_orders
from jobfit.backends.lookup import backend_for, place_of_step
from jobfit.command.build import order_fields
from jobfit.formats.orders import Order
from jobfit.model.errors import InputError
from jobfit.operations.submit.checking import Checked
from jobfit.operations.submit.dry_run import DryRun, PlannedStep
from jobfit.queue.arrays import submission_folder
from jobfit.queue.db.store import Store
from jobfit.schedulers.arrays import JobArray, Size, new_token
from jobfit.schedulers.scheduler import Scheduler
from jobfit.schedulers.submit_file import render_submit_files
from jobfit.settings.clusters import ClusterSettings
from jobfit.settings.config import Config


class SubmitFile(NamedTuple):
    name: str
    text: str
    step: str
    tasks: int


class Written(NamedTuple):
    submit_files: Sequence[str]
    can_run: bool
    """A protocol's steps cannot run, since each is put together from the outputs of those before."""


class _Alike(NamedTuple):
    """What steps must have in common to share a job array."""

    cluster: str
    name: str
    size: Size


def submit_files(store: Store, config: Config, checked: Checked, dry_run: DryRun) -> Iterator[SubmitFile]:
    """Yields the submit files for each step and size. An array that would be split is shown once."""
    steps = (step for plan in checked.expansion.plans for step in plan.steps)
    if all(place_of_step(config, s.cluster_in(checked.cluster), s)[0] != "batch" for s in steps):
        return
    for (cluster, step, size), count in Counter(alike for alike, _ in _tasks(dry_run)).items():
        settings, token = config.cluster(cluster), new_token()
        tasks = min(count, settings.max_array, settings.max_jobs)
        array = array_of(settings, token, submission_folder(store.layout, token), size, tasks, step)
        for name, text in render_submit_files(settings, array).items():
            yield SubmitFile(name, text, step, count)


def write_files(store: Store, config: Config, checked: Checked, folder: str) -> Written:
    """Writes a folder for each array, in the order in which they would be submitted."""
    groups: dict[_Alike, list[PlannedStep]] = {}
    for alike, step in _tasks(DryRun(store, config, checked)):
        groups.setdefault(alike, []).append(step)
    if not groups and (problem := backend_for(store, config, checked.cluster).why_no_submit_files()):
        raise InputError(problem)
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise InputError(f"--to {folder} is there already. Give a new folder, or an empty one.")
    arrays: list[tuple[ClusterSettings, JobArray, list[PlannedStep]]] = []
    for (cluster, name, size), steps in groups.items():
        settings = config.cluster(cluster)
        for first in range(0, len(steps), settings.max_array):
            part, own = steps[first : first + settings.max_array], f"{folder}/{len(arrays) + 1:03}"
            arrays.append((settings, array_of(settings, new_token(), own, size, len(part), name), part))
    paths = [f"{array.folder}/{next(iter(render_submit_files(site, array)))}" for site, array, _ in arrays]
    can_run = not checked.expansion.plan.out
    for settings, array, steps in arrays:
        _write(settings, array, steps if can_run else (), store.caller.umask)
    return Written(paths, can_run)


def _tasks(dry_run: DryRun) -> Iterator[tuple[_Alike, PlannedStep]]:
    for job in dry_run.jobs():
        for step in job.steps:
            if step.will_run and step.size:
                yield _Alike(step.cluster, step.step.name if job.spec.workspace else "", step.size), step


def _write(settings: ClusterSettings, array: JobArray, steps: Sequence[PlannedStep], umask: int) -> None:
    # These files are made to be read and passed on, so the submitter's environment stays out of them.
    Scheduler(settings, {}).write(array)
    if steps:
        orders = [
            _order(f"{array.folder}/task-{position}", step, umask) for position, step in enumerate(steps)
        ]
        write_orders(array, orders)


def _order(record: str, step: PlannedStep, umask: int) -> Order:
    command, grant = step.command, step.grant
    granted = {"JOBFIT_CPUS": str(grant.millicpus // 1000), "JOBFIT_MEMORY_BYTES": str(grant.memory_bytes)}
    return Order(
        record=record,
        host="",
        step_index=0,
        grant=grant,
        **order_fields(command),
        environment={},
        variables={**command.env, **granted},
        umask=umask,
        time_limit_s=step.step.need.time_s,
    )
