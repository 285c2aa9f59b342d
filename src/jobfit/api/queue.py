"""`jobfit.Queue`"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Union

from jobfit.api.calls import outcome_of
from jobfit.api.jobs import Job, failure_of, jobs_of
from jobfit.api.session import Path, Session, id_words, refuse_printing, submission_of, tell
from jobfit.api.watcher import Future
from jobfit.cli.parsing.keywords import parse_keywords
from jobfit.model.errors import InputError, did_you_mean
from jobfit.model.ids import merge_ranges, ranges_of
from jobfit.model.states import STATES, State
from jobfit.operations import facade
from jobfit.operations.targets import Target
from jobfit.operations.wait.following import TimedOut

Ids = Union[int, str, Job, "Batch", Future[Any], Iterable["Ids"]]


@dataclass(frozen=True)
class Batch:
    """The jobs of one submission."""

    id: int | None
    """It is None if there was nothing to queue."""
    ids: range
    out: str | None
    """The folder of a protocol's workspaces."""
    is_new: bool
    """It is False if `unique` found these jobs in the queue."""
    _queue: Queue = field(repr=False, compare=False)

    def jobs(self) -> list[Job]:
        return self._queue.jobs(self)

    def wait(self, timeout: float | None = None) -> list[Job]:
        """As `Queue.wait`."""
        return self._queue.wait(self, timeout=timeout)

    def kill(self) -> int:
        return self._queue.kill(self)


class Queue:
    """The queue that the `jobfit` command uses, or the one in `state_dir`. Threads may share it.

    Keywords are the long options of the command with the method's name. `ids` are ids, text like `7-12` or
    `last`, jobs, batches or futures, alone or in a list. An empty list stands for no job, never for all.
    """

    def __init__(self, state_dir: Path | None = None, config: Path | None = None) -> None:
        self._session = Session(state_dir, config)

    def submit(self, argv: Sequence[object] = (), **options: Any) -> Batch:
        """Queues all of the jobs or none: a program with its arguments, or what `shell=` and the like say."""
        if isinstance(argv, (str, bytes, os.PathLike)):
            raise InputError(
                f"give a program and its arguments as a list, or a shell line as shell={argv!r}."
            )
        submission, mode = submission_of(self._session.caller(), options, list(argv))
        with self._session.open(create=not mode.dry_run) as queue:
            if mode.dry_run:
                from jobfit.cli.display.dry_run import print_dry_run

                print_dry_run(queue, submission, as_json=False)
                return Batch(None, range(0), None, True, self)
            submitted = queue.submit(submission, not mode.no_worker, tell=tell)
            for notice in () if mode.quiet else submitted.notices:
                tell(notice)
            if mode.wait and submitted.batch:
                _wait(queue, submitted.target, None, not mode.no_worker)
        batch = submitted.batch
        out = os.fsdecode(batch.out) if batch and batch.out else None
        return Batch(batch.id if batch else None, submitted.ids, out, submitted.is_new, self)

    def jobs(
        self,
        ids: Ids | None = None,
        *,
        batch: int | None = None,
        name: str | None = None,
        state: State | Sequence[State] = (),
    ) -> list[Job]:
        """With no argument, it gives every job."""
        states = (state,) if isinstance(state, str) else tuple(state)
        for word in (word for word in states if word not in STATES):
            raise InputError(f"there is no state {word!r}.{did_you_mean(word, STATES)}")
        with self._session.open() as queue:
            queue.catch_up()
            target = _choose(queue, ids, batch, name, everything=ids is None)
            if target and states:
                ranges = ranges_of(queue.job_ids(target.selection._replace(states=states)))
                target = Target(ranges) if ranges else None
            return list(jobs_of(queue, target)) if target else []

    def wait(
        self,
        ids: Ids | None = None,
        *,
        batch: int | None = None,
        name: str | None = None,
        all: bool = False,
        timeout: float | None = None,
    ) -> list[Job]:
        """Returns the jobs once they have ended, well or not. It raises TimeoutError after `timeout` s."""
        with self._session.open() as queue:
            if not (target := _choose(queue, ids, batch, name, all)):
                return []
            _wait(queue, target, timeout)
            return list(jobs_of(queue, target))

    def result(self, job: int | str | Job, timeout: float | None = None) -> Any:
        """Waits for one job, and returns its function's value or raises its exception, as a future would.

        For a command, the value is the JSON that it wrote to $JOBFIT_RESULT.
        """
        with self._session.open() as queue:
            target = _choose(queue, job, None, None, False)
            if not (target and target.single_id):
                raise InputError(f"{job!r} is not one job. Ask for each job's result by its id.")
            _wait(queue, target, timeout)
            ending = next(queue.endings(target), None)
            if ending is None:
                raise failure_of(queue, target.single_id)
            value, error = outcome_of(queue, ending)
        if error is not None:
            raise error
        return value

    def kill(
        self, ids: Ids | None = None, *, batch: int | None = None, name: str | None = None, all: bool = False
    ) -> int:
        """Returns when they are gone, with how many had not ended already."""
        with self._session.open() as queue:
            target = _choose(queue, ids, batch, name, all)
            return queue.kill(target) if target else 0

    def resume(self, ids: Ids | None = None, **options: Any) -> list[int]:
        """Continues failed, killed and lost jobs, and returns their ids. Write `--from` as `from_`."""
        from jobfit.cli.commands import resume

        refuse_printing(options)
        words = id_words(ids)
        parsed = parse_keywords(resume.command, options, words).options
        if ids is not None and not words:
            return []
        changes, within_s = resume.take_changes(parsed)
        with self._session.open() as queue:
            named = queue.require(words, parsed["batch"], parsed["failed"], "--failed", parsed["name"])
            resumed = queue.resume(named, changes, within_s, not parsed["no_worker"])
            for notice in () if parsed["quiet"] else resumed.notices:
                tell(notice)
            if parsed["wait"] and (awaited := merge_ranges(ranges_of([*resumed.ids, *resumed.freed]))):
                _wait(queue, Target(awaited), None, not parsed["no_worker"])
        return list(resumed.ids)

    def logs(
        self,
        ids: Ids | None = None,
        *,
        batch: int | None = None,
        name: str | None = None,
        all: bool = False,
        step: str | int | None = None,
        stderr: bool = False,
        tail: int | None = None,
    ) -> str:
        """Returns what the jobs have written so far, in the order of their ids."""
        with self._session.open() as queue:
            if not (target := _choose(queue, ids, batch, name, all)):
                return ""
            label = None if step is None else str(step)
            outputs = queue.outputs(target, ["stderr" if stderr else "stdout"], label, tail)
            return b"".join(block.data for block in outputs.read(is_last=True)).decode(errors="replace")


def _choose(
    queue: facade.Queue, ids: Ids | None, batch: int | None, name: str | None, everything: bool
) -> Target | None:
    """Returns None for an empty list, since an empty target would mean every job."""
    words = id_words(ids)
    return queue.require(words, batch, everything, name=name) if words or ids is None else None


def _wait(queue: facade.Queue, target: Target, timeout_s: float | None, start_worker: bool = True) -> None:
    try:
        with queue.making_room():
            for _ in queue.follow(target, timeout_s, start_worker, tell):
                pass
    except TimedOut as error:
        raise TimeoutError(str(error)) from None
