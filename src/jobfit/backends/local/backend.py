"""This machine as a back end."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jobfit.backends.interface import Backend
from jobfit.model.errors import InputError
from jobfit.model.placement import checkpoint_problem
from jobfit.model.plan import Need, Plan, Step
from jobfit.model.units import format_size
from jobfit.queue.attempts import Attempt
from jobfit.queue.inheritance import plain_environment
from jobfit.queue.worker_lock import instructions_for, pool_of_worker, worker_is_running, worker_pid
from jobfit.settings.pool import Pool, find_pool
from jobfit.system.caller import visible_gpus

if TYPE_CHECKING:
    from jobfit.backends.interface import Sized
    from jobfit.backends.service import Context, Service
    from jobfit.model.runs import Features
    from jobfit.policy.learning.estimator import KindModel


class LocalBackend(Backend):
    uses_pool = True
    needs_worker = False
    wait_reason = "cpus"

    def check(self, steps: Sequence[Step], plan: Plan) -> None:
        for need in (step.need for step in steps):
            if (
                need.checkpoint
                and need.time_s
                and (problem := checkpoint_problem(need.checkpoint, need.time_s))
            ):
                raise InputError(f"this can never work: {problem}. Change --checkpoint or --time.")
        declared = [step for step in steps if step.need._replace(time_s=None) != Need()]
        if not declared:
            return
        # A running worker may not have noticed a change to the configuration yet, but it soon will.
        settings = instructions_for(self.store, worker_pid(self.store.layout)).over(self.config.pool)
        running = pool_of_worker(self.store)
        if running and settings.gpu_ids is None:
            settings = settings._replace(gpu_ids=tuple(running.gpu_ids))
        pool = find_pool(settings, with_gpus=any(step.need.gpus for step in declared))
        visible = visible_gpus(plain_environment(self.store))
        if visible is not None and not {*pool.gpu_ids} <= {*visible}:
            notices = [*pool.notices, f"CUDA_VISIBLE_DEVICES allows only these cards: [{','.join(visible)}]"]
            pool = pool._replace(gpu_ids=[gpu for gpu in pool.gpu_ids if gpu in visible], notices=notices)
        for step in declared:
            if problem := pool.cannot_hold(_as_one_rank(step.need)) or _beyond_file_system(
                step.need, plan.out or plan.cwd
            ):
                what = f"step {step.name!r}" if plan.out else "this job"
                remedy = f"Ask for less, change [pool] in {self.config.path}, or use --cluster."
                raise InputError(f"{what} can never start: {'; '.join([problem, *pool.notices])}. {remedy}")

    def size(self, step: Step, features: Features, model: KindModel, siblings: int) -> Sized:
        from jobfit.policy.sizing import Situation, size_step

        situation = Situation(self._pool.resources, self._pool.scale, self._pool.memory_bytes, siblings)
        return size_step(step, features, model, situation), None

    def launcher(self, context: Context) -> Service:
        from jobfit.backends.local.launcher import LocalLauncher

        return LocalLauncher(context)

    def judge(self, attempts: Sequence[Attempt]) -> None:
        from jobfit.backends.local.recovery import has_open_window, recover

        if attempts or has_open_window(self.store):
            ceiling_bytes = self._pool.memory_bytes
            with self.store.transaction():
                if not worker_is_running(self.store.layout):
                    recover(self.store, ceiling_bytes)

    def is_still_pausing(self, attempt: Attempt) -> bool:
        import psutil

        from jobfit.formats.records import read_record

        record = read_record(self.store.layout.record(attempt.job, attempt.serial))
        if record is None:
            return True  # Its order is on the way to a keeper.
        if not record.start or record.exit or not record.start.keeper.is_alive():
            return False
        still = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
        try:
            below = psutil.Process(keeper := record.start.pid).children(recursive=True)
            # Only the tracer, which never stops, shares the keeper's process group.
            processes = [process for process in below if os.getpgid(process.pid) != keeper]
            return not processes or any(process.status() not in still for process in processes)
        except (psutil.Error, OSError):
            return True

    def why_no_submit_files(self) -> str:
        return "there is no submit file for this machine. Add --cluster NAME."

    @functools.cached_property
    def _pool(self) -> Pool:
        return pool_of_worker(self.store) or find_pool(self.config.pool, with_gpus=False)


def _beyond_file_system(need: Need, folder: str) -> str | None:
    if not isinstance(need.disk, int):
        return None
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    status = os.statvfs(folder)
    total_bytes = status.f_blocks * status.f_frsize
    if 0 < total_bytes < need.disk:
        asked, total = format_size(need.disk), format_size(total_bytes)
        return f"it needs {asked} of disk and the whole file system of {folder} has {total}"
    return None


def _as_one_rank(need: Need) -> Need:
    return need._replace(cpus=(need.cpus or 1) * need.tasks) if need.tasks else need
