"""Everything that can be done with a queue, on behalf of one caller.

Methods import what they need when they are called, so that no command pays for another's start.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

from jobfit.backends.lookup import runs_here
from jobfit.formats.layout import Layout
from jobfit.hosts.opening import open_store
from jobfit.model.errors import UnavailableError
from jobfit.model.states import UNFINISHED, State
from jobfit.operations import targets, workers
from jobfit.operations.catch_up import catch_up
from jobfit.operations.targets import Target
from jobfit.operations.worker_jobs import call_workers
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import OWN, Selection, select_ids
from jobfit.queue.order.pacing import QUEUE_IS_PAUSED, paused_with_queue
from jobfit.queue.worker_lock import Instructions, Mode, ensure_worker, wake_worker
from jobfit.settings.config import Config, load_config
from jobfit.settings.pool import find_pool
from jobfit.system.caller import Caller

if TYPE_CHECKING:
    from jobfit.model.plan import Need
    from jobfit.model.runs import DatedRun
    from jobfit.operations.admin.clean import Cleaned
    from jobfit.operations.admin.settings_in_force import Setting
    from jobfit.operations.control.requeue import Changes
    from jobfit.operations.control.resume import Resumed
    from jobfit.operations.inspect.cost import Cost
    from jobfit.operations.inspect.failures import LogTail
    from jobfit.operations.inspect.logs import Stream
    from jobfit.operations.inspect.outputs import Outputs
    from jobfit.operations.inspect.overview import Observer
    from jobfit.operations.inspect.report import Report
    from jobfit.operations.inspect.results import JobResult
    from jobfit.operations.inspect.status import Status
    from jobfit.operations.inspect.surroundings import Surroundings
    from jobfit.operations.inspect.usage import Imported, KindUsage
    from jobfit.operations.submit.calls import Ending
    from jobfit.operations.submit.checking import Checked, Submission
    from jobfit.operations.submit.dry_run import DryRun
    from jobfit.operations.submit.storing import Submitted
    from jobfit.operations.submit.submit_files import SubmitFile, Written
    from jobfit.operations.wait.following import WaitResult
    from jobfit.queue.attempts import Attempt
    from jobfit.worker.loop import Stay

Tell = Callable[[str], None]


def _tell_nobody(notice: str) -> None:
    pass


def is_elsewhere(cluster: str | None) -> bool:
    """Whether a value of --cluster sends the steps away from this machine."""
    return bool(cluster and not runs_here(cluster))


class Queue:
    """The configuration is read, and the database opened, on first use. Leaving the `with` closes it.

    Without `create`, a state directory that is not there yet reads as empty, and stays absent. `tell` hears
    of jobs that a change leaves out.
    """

    def __init__(self, caller: Caller, create: bool = True, tell: Tell = _tell_nobody) -> None:
        self.caller = caller
        self._tell = tell
        self._create = create
        self._opened = ExitStack()
        self._opened_at = time.time()

    def __enter__(self) -> Queue:
        return self

    def __exit__(self, *error: Any) -> None:
        self._opened.__exit__(*error)

    @cached_property
    def config(self) -> Config:
        return load_config(self.caller)

    @cached_property
    def store(self) -> Store:
        """The database is for other operations. The command line does not touch it."""
        return self._opened.enter_context(open_store(self.caller, self._create))

    @property
    def layout(self) -> Layout:
        return self.store.layout

    # Choosing jobs

    def find(self, ids: Sequence[str] = (), batch: int | None = None, name: str | None = None) -> Target:
        """With neither ids nor a batch, the target is every job."""
        return targets.find_target(self.store, ids, batch, name)

    def require(
        self,
        ids: Sequence[str],
        batch: int | None,
        everything: bool,
        flag: str = "--all",
        name: str | None = None,
    ) -> Target:
        """Like `find`, but every job has to be asked for."""
        return targets.require_target(self.store, ids, batch, everything, flag, name)

    def to_change(self, target: Target) -> Target:
        """Narrows a name to one project. Every method that changes jobs passes its target through this."""
        if target.name is None:
            return target
        from jobfit.operations.control.projects import in_one_project

        return in_one_project(self.store, target, self._tell)

    def job_ids(self, selection: Selection, most: int | None = None) -> list[int]:
        return select_ids(self.store, selection, most)

    # Submitting

    def submit(
        self,
        submission: Submission,
        start_worker: bool = True,
        is_awaited: bool = False,
        tell: Tell = _tell_nobody,
    ) -> Submitted:
        """Queues all of the jobs or none. `tell` hears of a long wait for another host."""
        from jobfit.operations.submit.storing import queue_host, submit, submitter_of

        config, store, request = self.config, self.store, submission.request
        # A worker can be getting ready while a long list is read.
        is_long = request.commands or request.samples or request.sweeps or request.lines
        is_given_away = (submission.cluster or config.default_cluster) in config.with_worker_job
        has_started = is_awaited and start_worker and is_long and not is_given_away and ensure_worker(store)
        submitter = submitter_of(store, config)
        if host := queue_host(self.caller):
            from jobfit.operations.relay import relay

            submitted = relay(store.layout, host, submission, submitter, tell)
        else:
            submitted = submit(store, config, submission, submitter)
        if submitted.batch and not is_awaited and paused_with_queue(store) is not None:
            submitted = submitted._replace(notices=[*submitted.notices, QUEUE_IS_PAUSED])
        if not (start_worker and submitted.batch):
            wake_worker(store.layout)
        elif is_given_away:
            if not host:
                call_workers(store, config)
        elif ensure_worker(store) or has_started:
            notices = find_pool(config.pool, with_gpus=False).notices
            return submitted._replace(notices=[*submitted.notices, *notices])
        return submitted

    def new_calls_file(self) -> AbstractContextManager[IO[bytes]]:
        """For a request's `calls`."""
        from jobfit.operations.submit.calls import new_calls_file

        return new_calls_file(self.layout)

    def most_cpus(self, cluster: str | None) -> float | None:
        """What a step can be given where it would run, if that is known from here."""
        from jobfit.backends.lookup import backend_for

        if not backend_for(self.store, self.config, cluster or self.config.default_cluster).uses_pool:
            return None
        return workers.current_pool(self.store, self.config, with_gpus=False).millicpus / 1000

    def check(self, submission: Submission) -> Checked:
        """Finds the mistakes that `submit` would, and changes nothing."""
        from jobfit.operations.submit.checking import check

        return check(self.store, self.config, submission)

    def dry_run(self, checked: Checked) -> DryRun:
        from jobfit.operations.submit.dry_run import DryRun

        return DryRun(self.store, self.config, checked)

    def submit_files(self, checked: Checked) -> list[SubmitFile]:
        from jobfit.operations.submit.submit_files import submit_files

        return list(submit_files(self.store, self.config, checked))

    def render(self, checked: Checked, folder: str) -> Written:
        from jobfit.operations.submit.submit_files import write_files

        return write_files(self.store, self.config, checked, self.caller.path(folder))

    # Steering. A number that is returned says how many jobs were changed.

    def resume(
        self,
        target: Target,
        changes: Changes,
        failed_within_s: float | None = None,
        start_worker: bool = True,
    ) -> Resumed:
        from jobfit.operations.control.resume import resume

        resumed = resume(self.store, self.config, self.to_change(target), changes, failed_within_s)
        self._wake(start_worker and bool(resumed.ids))
        return resumed

    def kill(self, target: Target) -> int:
        from jobfit.operations.control.kill import kill

        count = kill(self.store, self.config, self.to_change(target))
        with suppress(UnavailableError):  # The kill stands. What came after it waits for the next command.
            call_workers(self.store, self.config, has_news=count > 0)
        return count

    def set_held(self, target: Target, held: bool) -> int:
        from jobfit.hosts.requests import request

        self.catch_up()
        target = self.to_change(target)
        with self.store.transaction():
            count = request(self.store, "hold" if held else "release", target.selection)
        self._wake(count > 0 and not held)
        return count

    def set_priority(self, target: Target, priority: int) -> int:
        from jobfit.hosts.requests import request

        target = self.to_change(target)
        with self.store.transaction():
            count = request(self.store, "priority", target.selection, priority)
        wake_worker(self.layout)
        return count

    def pause(self, target: Target) -> list[Attempt]:
        """Call `pause_own_job` with the result once the queue is closed."""
        from jobfit.operations.control.pause import pause

        return pause(self.store, self.config, self.to_change(target))

    def pause_own_job(self, paused: list[Attempt]) -> None:
        """Stops this very process, if the caller is part of one of these attempts."""
        from jobfit.operations.control.pause import pause_this_job

        pause_this_job(self.store, paused)

    def unpause(self, target: Target) -> int:
        from jobfit.operations.control.pause import unpause

        if count := unpause(self.store, self.config, self.to_change(target)):
            ensure_worker(self.store)
        return count

    def pause_everything(self) -> list[Attempt]:
        from jobfit.operations.control.pause import pause_everything

        return pause_everything(self.store, self.config)

    def unpause_everything(self) -> int | None:
        from jobfit.operations.control.pause import unpause_everything

        count = unpause_everything(self.store, self.config)
        self._wake(count is not None)
        return count

    def change(self, target: Target, need: Need, kind: str | None) -> int:
        from jobfit.operations.control.change import change

        count = change(self.store, self.config, self.to_change(target), need, kind)
        self._wake(start_worker=False)
        call_workers(self.store, self.config)
        return count

    def clean(
        self, target: Target, states: Sequence[State], age_s: float | None, logs_only: bool, dry_run: bool
    ) -> Cleaned:
        from jobfit.operations.admin.clean import clean

        return clean(self.store, self.config, self.to_change(target), states, age_s, logs_only, dry_run)

    def _wake(self, start_worker: bool) -> None:
        if not start_worker:
            wake_worker(self.layout)
            return
        call_workers(self.store, self.config)
        if not self.layout.is_shared or self.job_ids(Selection(states=UNFINISHED, owner=OWN), 1):
            ensure_worker(self.store)

    # Looking. Call `catch_up` before each look.

    def catch_up(self) -> None:
        catch_up(self.store, self.config)

    def counts(self, target: Target) -> dict[State, int]:
        return target.counts(self.store)

    def status(self) -> Status:
        from jobfit.operations.inspect.status import Status

        return Status(self.store, self.config)

    def observer(self, target: Target, ended_since: float | None = None) -> Observer:
        from jobfit.operations.inspect.overview import Observer

        return Observer(self.store, self.config, target, ended_since)

    def outputs(
        self, target: Target, streams: Sequence[Stream], step: str | None = None, tail: int | None = None
    ) -> Outputs:
        from jobfit.operations.inspect.outputs import Outputs

        return Outputs(self.store, target, streams, step, tail)

    def results(self, target: Target) -> Iterator[JobResult]:
        from jobfit.operations.inspect.results import results

        return results(self.store, target)

    def endings(self, target: Target) -> Iterator[Ending]:
        from jobfit.operations.submit.calls import endings

        return endings(self.store, target)

    def surroundings(self, job_id: int, shell: str) -> Surroundings:
        from jobfit.operations.inspect.surroundings import surroundings

        return surroundings(self.store, job_id, shell)

    def log_tail(self, job_id: int, state: State | None = None) -> LogTail:
        from jobfit.operations.inspect.failures import log_tail

        return log_tail(self.store, job_id, state)

    def latest_batch(self) -> Target:
        from jobfit.operations.inspect.report import latest_batch

        return latest_batch(self.store)

    def report(self, target: Target) -> Report:
        from jobfit.operations.inspect.report import build_report

        return build_report(self.store, self.config, target)

    def attempt_rows(self, target: Target) -> Iterator[Sequence[object]]:
        """The first row holds the names of the columns."""
        from jobfit.operations.inspect.report import attempt_rows

        return attempt_rows(self.store, target)

    # Waiting

    def follow(
        self,
        target: Target,
        timeout_s: float | None = None,
        start_worker: bool = True,
        tell: Tell = _tell_nobody,
    ) -> Iterator[Mapping[State, int]]:
        """Yields the target's counts again and again, until all of its jobs have ended."""
        from jobfit.operations.wait.following import follow

        return follow(self.store, self.config, target, timeout_s, start_worker, tell)

    def making_room(self) -> AbstractContextManager[None]:
        """While a job waits inside this, the jobs that it awaits may have its place in the pool."""
        from jobfit.formats.waits import waiting_in

        attempt = self.store.enclosing_attempt
        return waiting_in(self.layout.record(*attempt)) if attempt else nullcontext()

    def outcome(self, target: Target, ended_since: float | None = None) -> WaitResult:
        from jobfit.operations.wait.following import outcome_of

        return outcome_of(self.store, target, ended_since, self._opened_at)

    # What was learned

    def usage(self, texts: Sequence[str] = (), input_bytes: int | None = None) -> list[KindUsage]:
        from jobfit.operations.inspect.usage import usage_of_kinds

        return usage_of_kinds(self.store, self.config, texts, input_bytes)

    def cost(self, kinds: Sequence[str] | None = None) -> list[Cost]:
        """Covers the jobs that are stored: all of them, or their steps of these kinds."""
        from jobfit.operations.inspect.cost import cost_of

        return cost_of(self.store, Selection(), kinds)

    def forget(self, kinds: Sequence[str]) -> int:
        from jobfit.operations.inspect.usage import forget

        runs = forget(self.store, kinds)
        wake_worker(self.layout)
        return runs

    def export_history(self, texts: Sequence[str] = ()) -> dict[str, list[DatedRun]]:
        from jobfit.operations.inspect.usage import export_history

        return export_history(self.store, texts)

    def import_history(self, kinds: Mapping[str, Sequence[DatedRun]]) -> Imported:
        from jobfit.operations.inspect.usage import import_history

        imported = import_history(self.store, kinds)
        wake_worker(self.layout)
        return imported

    # The worker and the settings

    def run_worker(
        self, stay: Stay, cpus: float | None, memory_bytes: int | None, disk_bytes: int | None
    ) -> workers.OtherWorker | None:
        """Becomes the worker until it leaves. If one runs already, hands it the limits and returns it."""
        limits = Instructions("run", cpus, memory_bytes, disk_bytes)
        call_workers(self.store, self.config, has_news=False)
        return workers.run_worker(self.store, self.config, stay, limits)

    def join(self, cluster: str, cpus: float | None, memory_bytes: int | None, tell: Tell) -> int:
        """Lends this machine to the cluster's steps until it is idle. Returns how many it ran."""
        from jobfit.operations.admin.joining import join

        return join(self.store, self.config, cluster, Instructions("run", cpus, memory_bytes), tell)

    def end_worker(
        self, mode: Mode, cpus: float | None, memory_bytes: int | None, disk_bytes: int | None
    ) -> int | None:
        """Returns its pid, or None if none runs. With `stop`, it has left by then."""
        pid = workers.tell_worker(self.store, Instructions(mode, cpus, memory_bytes, disk_bytes))
        if pid and mode == "stop":
            workers.wait_for_worker_to_leave(self.layout, pid)
        return pid

    def settings(self) -> list[Setting]:
        from jobfit.operations.admin.settings_in_force import settings_in_force

        return settings_in_force(self.store, self.config)
