"""What several jobs have written: each job's whole, in the order of their ids."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobfit.model.errors import InputError
from jobfit.operations.inspect.logs import LogReader, Stream
from jobfit.operations.targets import Target, step_named
from jobfit.queue.attempts import attempts_of
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import Brief, briefs, get_job


class Block(NamedTuple):
    job: Brief
    stream: Stream
    data: bytes
    """It is empty once, after the last of a job's blocks."""


class Transcript:
    """Reads the logs of the target's jobs. Each `read` goes on where the last one stopped."""

    def __init__(
        self,
        store: Store,
        target: Target,
        streams: Sequence[Stream],
        step: str | None = None,
        tail: int | None = None,
    ) -> None:
        self._store, self._target, self._streams, self._step, self._tail = store, target, streams, step, tail
        self._next_id = 0
        self._readers: dict[Stream, LogReader] | None = None

    def read(self, is_last: bool) -> Iterator[Block]:
        """Yields the output that is new, up to the first unfinished job. With `is_last`, it yields all the
        rest.
        """
        ranges = [
            (max(first, self._next_id), last)
            for first, last in self._target.selection.ranges
            if last >= self._next_id
        ]
        for job in briefs(self._store, ranges):
            is_whole = is_last or job.has_ended
            if is_whole or self._may_stream(job):
                attempts = attempts_of(self._store, job.id) if job.serial else []
                for stream, reader in self._readers_of(job).items():
                    yield from map(functools.partial(Block, job, stream), reader.read(attempts))
            if not is_whole:
                return
            yield Block(job, "stdout", b"")
            self._next_id, self._readers = job.id + 1, None

    def _may_stream(self, job: Brief) -> bool:
        """Tells whether a running job's output may be shown now. Among several, one that may be retried
        waits.
        """
        return bool(self._target.single_id) or not any(
            s.retries or s.rerun for s in get_job(self._store, job.id).steps
        )

    def _readers_of(self, job: Brief) -> dict[Stream, LogReader]:
        if self._readers is None:
            try:
                step = None if self._step is None else step_named(get_job(self._store, job.id), self._step)
            except InputError:
                if self._target.single_id:
                    raise
                return {}
            self._readers = {stream: LogReader(self._store, job.id, stream, step) for stream in self._streams}
            for reader in self._readers.values() if self._tail is not None else ():
                reader.skip_to_last(self._tail or 0)
        return self._readers
