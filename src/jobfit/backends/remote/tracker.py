"""Stores the news of one cluster's open attempts. All of it happens inside its caller's transaction."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

from jobfit.backends.models import Models
from jobfit.formats.records import Record, Void, read_record, void_attempt
from jobfit.model.plan import Step
from jobfit.model.runs import Run
from jobfit.queue.attempts import Attempt, explain_queued
from jobfit.queue.db.store import Store
from jobfit.queue.jobs import get_job
from jobfit.queue.lifecycle import mark_started
from jobfit.queue.outcomes import close_attempt
from jobfit.queue.verdicts import Verdict

K = TypeVar("K")


class Tracker(ABC, Generic[K]):
    def __init__(self, store: Store, models: Models) -> None:
        self._store = store
        self._models = models
        self.open: dict[K, Attempt] = {}
        self._explained: dict[K, tuple[str | None, str | None]] = {}

    @abstractmethod
    def note_records(self, found: Mapping[K, Record]) -> None:
        """Stores which attempts have started, and closes those whose record tells all."""

    def undo(self) -> None:
        self._explained.clear()

    def record_path(self, key: K) -> str:
        return self._store.layout.record(self.open[key].job, self.open[key].serial)

    def _note_start(self, key: K, record: Record) -> None:
        if record.start and (attempt := self.open[key]).started_at is None:
            mark_started(self._store, attempt.job, attempt.serial, record.start)
            self.open[key] = attempt._replace(started_at=record.start.at)

    def _explain(self, key: K, cluster_id: str | None, detail: str | None) -> None:
        attempt = self.open[key]
        cluster_id = cluster_id or attempt.cluster_id
        if self._explained.get(key) != (cluster_id, detail):
            self._explained[key] = (cluster_id, detail)
            self.open[key] = attempt._replace(cluster_id=cluster_id)
            explain_queued(self._store, attempt.job, attempt.serial, cluster_id, detail)

    def _win(self, key: K) -> Void | None:
        """Makes sure that it never runs. Returns None if a keeper has won, perhaps unseen from here."""
        path, host = self.record_path(key), self._store.layout.host_name
        won = void_attempt(path, "withdrawn", host)
        record = None if won else read_record(path)
        if not won and (record is None or record.start or record.exit):
            return None
        return (record and record.void) or Void("withdrawn", host, time.time())

    def _void(self, key: K, verdict: Verdict | None = None) -> None:
        """Takes an attempt back unless it has started. With no verdict, its step waits again."""
        if void := self._win(key):
            self._close(key, Record(void=void), verdict)

    def _close(self, key: K, record: Record, verdict: Verdict | None = None) -> None:
        ceiling_bytes = self._ceiling_bytes(key) if record.exit and not record.exit.succeeded else None
        attempt = self._drop(key)
        if run := close_attempt(self._store, attempt.job, attempt.serial, record, ceiling_bytes, verdict):
            self._learn(attempt, run)

    def _ceiling_bytes(self, key: K) -> int | None:
        return None

    def _drop(self, key: K) -> Attempt:
        self._explained.pop(key, None)
        return self.open.pop(key)

    def _learn(self, attempt: Attempt, run: Run) -> None:
        self._models.learn(attempt.kind, run)

    def _step(self, key: K) -> Step:
        return get_job(self._store, self.open[key].job).next_step
