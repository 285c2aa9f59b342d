"""This host's database: transactions, and what its errors mean to a user."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jobfit.formats.codec import encode, to_json
from jobfit.formats.layout import Layout
from jobfit.model.errors import UnavailableError
from jobfit.queue.db import schema
from jobfit.queue.db.lost_locks import execute_remotely, was_interrupted
from jobfit.queue.db.reserve import give_up_reserve, keep_reserve
from jobfit.system.caller import Caller
from jobfit.system.files import is_still_at, sync_path

_PATIENCE_S = 600.0
_MOST_REMEMBERED = 4096


class Busy(UnavailableError):
    """Another process held the database's write lock for too long."""


class NoRoom(UnavailableError):
    """The disk or a quota is full, or seems so."""


class Interrupted(NoRoom):
    """A transaction was undone, probably since its lock was lost. A full quota can look the same."""


class Damaged(UnavailableError):
    """The database or its directory is broken, so trying again will not help."""


class Store:
    """A connection to this host's database. No other host may open it: locks do not hold across hosts."""

    def __init__(
        self,
        caller: Caller,
        layout: Layout,
        path: str,
        write_lock: int | None,
        settle: Callable[[Store], list[int]],
    ) -> None:
        connection = sqlite3.connect(path, timeout=_PATIENCE_S, isolation_level=None)
        self.caller = caller
        self.layout = layout
        self.execute: Callable[..., sqlite3.Cursor] = (
            connection.execute if layout.on_local_disk else functools.partial(execute_remotely, connection)
        )
        self.execute_many = connection.executemany
        self._path = path
        self._settle = settle
        self.changed_lanes: set[int] = set()
        """Lanes that this process has added jobs to, for the worker to look at again."""
        self.has_delayed = self.has_halted = False
        """Set when this process has put a job off until a time, or held a batch for its failures."""
        self._connection = connection
        self._write_lock = write_lock
        self._remembered: dict[Any, Any] = {}
        self._data_version = -1
        self.enclosing_attempt = layout.attempt_of(caller)

    @contextlib.contextmanager
    def transaction(
        self, durable: bool = True, patience_s: float = _PATIENCE_S, alone: bool = False, settle: bool = True
    ) -> Iterator[None]:
        """Runs the block as one transaction. Without `durable`, a power cut may undo it.

        With `alone`, no process of a job holds a lock meanwhile that others would have to wait for.
        """
        try:
            with explained_errors(self.layout), self._writing(patience_s):
                self.execute("BEGIN EXCLUSIVE" if alone else "BEGIN IMMEDIATE")
                try:
                    self._refuse_newer_version()
                    yield
                    if settle:
                        self.settle()
                    self.execute("COMMIT")
                except BaseException as error:
                    self._remembered.clear()
                    self._connection.rollback()
                    if not self.layout.on_local_disk and was_interrupted(self._connection, error):
                        raise Interrupted(
                            f"cannot use the state directory {self.layout.root} (disk I/O error). Its server"
                            " may have been away, or its disk or your quota may be full. Try again."
                        ) from None
                    raise
        except NoRoom:
            if durable:  # a user's command, whose next try then works; the worker would only start more
                give_up_reserve(self.layout)
            raise
        if durable:
            self.sync()

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes what the block has changed if it raises. The transaction around it goes on."""
        self.execute("SAVEPOINT part")
        try:
            yield
        except Exception:
            self._remembered.clear()
            if self._connection.in_transaction:  # SQLite undoes the whole of it for a full disk.
                self.execute("ROLLBACK TO part")
            raise
        finally:
            if self._connection.in_transaction:
                self.execute("RELEASE part")

    @property
    def rows_changed(self) -> int:
        """How many rows this connection has inserted, updated or deleted so far."""
        return self._connection.total_changes

    def settle(self) -> list[int]:
        """Updates the jobs whose dependencies have changed (see `lifecycle.settle`), as every commit does."""
        return self._settle(self)

    @property
    def is_in_memory(self) -> bool:
        return self._path == ":memory:"

    def notice_guests(self) -> None:
        """Switches to sharing the queue if an allocation or a worker's job has joined since it was opened."""
        if not self.layout.is_shared and self.get_meta("birth") and os.path.exists(self.layout.guests):
            self.layout = self.layout._replace(has_guests=True)

    @property
    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def _refuse_newer_version(self) -> None:
        if (version := self.version) > schema.VERSION:
            raise self.layout.too_new(version, schema.VERSION)

    def reader(self) -> contextlib.closing[Store]:
        """Opens a second connection, for another thread, which sees only what has been committed."""
        return contextlib.closing(
            Store(self.caller._replace(environment={}), self.layout, self._path, None, self._settle)
        )

    def sync(self) -> None:
        """Flushes every commit so far to disk. With a rollback journal they are there already."""
        if self.layout.on_local_disk and self._write_lock is not None:
            with explained_errors(self.layout), contextlib.suppress(FileNotFoundError):
                sync_path(self.layout.own("queue.db-wal"))

    @contextlib.contextmanager
    def maintenance(self, patience_s: float) -> Iterator[None]:
        """Holds the write lock with no transaction, as VACUUM needs. It waits for readers only so long."""
        with self._writing(_PATIENCE_S):
            self.execute(f"PRAGMA busy_timeout = {patience_s * 1000:.0f}")
            try:
                yield
            finally:
                self.execute(f"PRAGMA busy_timeout = {_PATIENCE_S * 1000:.0f}")

    def require_same_directory(self) -> None:
        """Raises Damaged if the state directory was removed or replaced since it was opened."""
        if self._write_lock is not None and not (
            is_still_at(self._write_lock, self.layout.own("write.lock")) and os.access(self._path, os.F_OK)
        ):
            raise Damaged(f"the state directory {self.layout.root} was removed or moved while it was in use.")

    def require_room(self) -> None:
        """Raises NoRoom unless the disk has room for the reserve. Call it before accepting new work."""
        with explained_errors(self.layout):
            keep_reserve(self.layout)

    def changed_elsewhere(self) -> bool:
        """Tells whether another process has committed since the last call."""
        version = self.value("PRAGMA data_version")
        changed, self._data_version = version != self._data_version, version
        if changed:
            self._remembered.clear()
        return bool(changed)

    def value(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        row = self.execute(sql, parameters).fetchone()
        return row and row[0]

    def insert(self, table: str, row: Mapping[str, Any], verb: str = "INSERT") -> None:
        query = f"{verb} INTO {table} ({', '.join(row)}) VALUES (?{', ?' * (len(row) - 1)})"
        self.execute(query, tuple(row.values()))

    def recall(self, key: Any) -> Any:
        """Returns what `remember` stored under the key, or None: a cache for rows that do not change."""
        return self._remembered.get(key)

    def remember(self, key: Any, value: Any) -> Any:
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = value
        return value

    def get_meta(self, key: str) -> Any:
        return json.loads(self.value("SELECT value FROM meta WHERE key = ?", (key,)) or "null")

    def set_meta(self, key: str, value: Any) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", (key, to_json(encode(value))))

    def close(self) -> None:
        # Closing shuts out new readers for a moment, in which a job must not be paused.
        with (
            self._writing(_PATIENCE_S)
            if "JOBFIT_RECORD" in self.caller.environment
            else contextlib.nullcontext()
        ):
            self._connection.close()
        if self._write_lock is not None:
            os.close(self._write_lock)

    def prepare(self) -> None:
        """Sets the connection up, and makes the tables of a new database."""
        self._refuse_newer_version()
        self.execute(
            "PRAGMA synchronous = NORMAL" if self.layout.on_local_disk else "PRAGMA synchronous = FULL"
        )
        self.execute("PRAGMA journal_size_limit = 16777216")
        self.execute("PRAGMA secure_delete = ON")  # A deleted environment or command may hold a password.
        mode = "wal" if self.layout.on_local_disk else "delete"
        if self.version and self.value("PRAGMA journal_mode") == mode:
            return
        with self._writing(_PATIENCE_S):
            if self._write_lock is not None:
                self.layout.create()  # an earlier first command may not have got that far
            self.execute(f"PRAGMA journal_mode = {mode}")
            if not self.version:
                self._connection.executescript(f"BEGIN IMMEDIATE; {schema.TABLES} COMMIT;")

    @contextlib.contextmanager
    def _writing(self, patience_s: float) -> Iterator[None]:
        """Holds the write lock. SQLite's own waiting is coarse, and does not cover every statement."""
        if self._write_lock is None:
            yield
            return
        waited_s = 0.0
        while True:
            try:
                fcntl.flock(self._write_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if waited_s >= patience_s:
                    raise Busy(
                        f"another jobfit keeps {self.layout.own('write.lock')} locked. Is it suspended?"
                    ) from None
                time.sleep(pause_s := min(0.0005 + waited_s / 10, 0.05))
                waited_s += pause_s
        try:
            yield
        finally:
            fcntl.flock(self._write_lock, fcntl.LOCK_UN)


@contextlib.contextmanager
def explained_errors(layout: Layout, sql_only: bool = False) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise _unusable(layout, str(error)) from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise damaged(layout, str(error)) from error
    except OSError as error:
        if sql_only:
            raise
        raise _unusable(
            layout, f"{error.filename}: {error.strerror}" if error.filename else str(error)
        ) from error


def damaged(layout: Layout, cause: str) -> Damaged:
    return Damaged(
        f"the database {layout.own('queue.db')} is damaged ({cause}), and was left as it is. "
        "Restore it from a backup, or move it away to start afresh; logs and results are not in it."
    )


def _unusable(layout: Layout, cause: str) -> UnavailableError:
    problem = f"cannot use the state directory {layout.root} ({cause})."
    if any(words in cause for words in ("is full", "No space", "quota", "I/O error")):
        return NoRoom(f"{problem} Make room on its disk or in your quota, and try again.")
    return UnavailableError(
        f"{problem} Make it a folder that you can write to, or set JOBFIT_STATE_DIR to another."
    )
