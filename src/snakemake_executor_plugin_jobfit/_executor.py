"""Hands Snakemake's jobs to jobfit, and tells Snakemake how they end."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.utils import encode_target_jobs_cli_args, format_cli_arg

from jobfit.api.calls import CallOutcome, submit_calls
from jobfit.api.jobs import failure_of
from jobfit.api.session import Session
from jobfit.api.watcher import Watcher
from jobfit.model.errors import InputError, JobfitError
from jobfit.model.ids import ranges_of
from jobfit.model.states import UNFINISHED
from jobfit.model.text import count_of
from jobfit.operations.catch_up import catch_up
from jobfit.operations.control.kill import kill_jobs
from jobfit.operations.inspect.status import Status
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.pool import most_cpus
from jobfit.operations.submit.calls import Ending
from jobfit.operations.targets import Target, find_target
from snakemake_executor_plugin_jobfit._rules import call_for, kind_of, name_of, needs_of, target_words

_BATCH_NAME = "snakemake"
_REMEDY = "With Snakemake, those are --set-resources and --jobfit-cluster."
_LOOK_S = 0.2  # This only looks at the futures. One thread asks the queue about all of them.


class JobfitExecutor(RemoteExecutor):
    def __post_init__(self) -> None:
        self.next_seconds_between_status_checks = _LOOK_S
        self._session, self._cluster = Session(None, None), self.executor_settings.cluster
        self._watcher = Watcher(self._session, _outcome)
        self._told: set[str] = set()
        try:
            with self._session.open() as queue:
                self._most_cpus = most_cpus(queue.store, queue.config, self._cluster)
                self._left_behind = _unfinished_here(queue)
        except JobfitError as error:
            raise WorkflowError(f"jobfit: {error}") from None

    @property
    def cores(self) -> int | str:
        """The cores that a rule may use: Snakemake's --cores, or the pool's CPUs if those are fewer."""
        given: int | str = super().cores
        if self._most_cpus is None:
            return given
        return max(1, int(min(self._most_cpus, given if isinstance(given, int) else self._most_cpus)))

    def get_job_args(self, job: Any) -> str:
        usual = format_cli_arg("--target-jobs", encode_target_jobs_cli_args(job.get_target_spec()))
        return str(super().get_job_args(job)).replace(usual, target_words(job), 1)

    def additional_general_args(self) -> str:
        """Turns off retries in the Snakemake inside a job, which would use up a rule's `retries` again."""
        return "--preemptible-rules --preemptible-retries 0"

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: Sequence[Any]) -> None:
        """Submits the jobs, with one batch for those of a rule that declare the same needs."""
        defaults = self.workflow.resource_settings._parsed_default_resources
        alike: dict[tuple[tuple[str, Any], ...], list[Any]] = {}
        for job in jobs:
            self.run_job_pre(job)
            options = {"kind": kind_of(job), "name": _BATCH_NAME, **needs_of(job, defaults, self._most_cpus)}
            alike.setdefault(tuple(options.items()), []).append(job)
        for items, batch in alike.items():
            self._submit(batch, dict(items))

    async def check_active_jobs(self, active_jobs: Sequence[Any]) -> AsyncIterator[Any]:
        for submitted in active_jobs:
            future = submitted.aux["future"]
            if not future.done():
                yield submitted
            elif future.cancelled():
                continue
            elif error := future.exception():
                self.report_job_error(submitted, msg=f"jobfit: {error}\n")
            else:
                self.report_job_success(submitted)

    def cancel_jobs(self, active_jobs: Sequence[Any]) -> None:
        """Kills all of our unfinished jobs. `active_jobs` lacks those that Snakemake is checking just now."""
        self._watcher.cancel(self._watcher.pending())

    def _submit(self, jobs: Sequence[Any], options: dict[str, Any]) -> None:
        calls = [call_for(job, self.format_job_exec(job)) for job in jobs]
        # Snakemake clears a job's outputs when it starts, so one that ran out of memory may start over.
        keywords = {**options, "cluster": self._cluster, "rerun": True}
        try:
            self._end_left_behind([call.name for call in calls])
            submitted = submit_calls(
                self._session, os.execv, f"snakemake:{name_of(jobs[0])}", calls, keywords
            )
        except InputError as error:
            for job in jobs:
                self.report_job_error(SubmittedJobInfo(job), msg=f"jobfit: {error} {_REMEDY}\n")
            return
        except JobfitError as error:
            raise WorkflowError(f"jobfit: {error}") from None
        for notice in set(submitted.notices) - self._told:
            self._told.add(notice)
            self.logger.info(f"jobfit: {notice}")
        for job, future in zip(jobs, self._watcher.watch(submitted.ids), strict=True):
            self.report_job_submission(SubmittedJobInfo(job, str(future.job_id), {"future": future}))

    def _end_left_behind(self, labels: Sequence[str]) -> None:
        """Kills these jobs of an earlier Snakemake that died, since they would write the same files."""
        if ids := sorted(job_id for label in labels for job_id in self._left_behind.pop(label, ())):
            with self._session.open() as queue:
                if count := kill_jobs(queue, Target(ranges_of(ids))):
                    self.logger.info(f"jobfit: killed {count_of(count, 'job')} left by an earlier run")


def _unfinished_here(queue: OpenQueue) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    catch_up(queue.store, queue.config)
    with contextlib.suppress(InputError):  # No batch has that name.
        for job in Status(queue.store, queue.config).jobs(
            find_target(queue.store, (), name=_BATCH_NAME), UNFINISHED
        ):
            if os.path.realpath(job["cwd"]) == os.getcwd():
                found.setdefault(job["name"], []).append(job["id"])
    return found


def _outcome(queue: OpenQueue, ending: Ending) -> CallOutcome:
    return CallOutcome() if ending.state == "done" else CallOutcome(error=failure_of(queue, ending.id))
