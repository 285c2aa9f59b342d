"""Which batches have news, and the notifications that are still to be delivered.

A trigger notes the news, so none is missed, whichever process ends a job. A notification is removed only
after its delivery, so a worker that dies in between repeats it and never loses it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from jobfit.formats.codec import decode, encode, from_json, to_json
from jobfit.queue.db.store import Store


class Message(NamedTuple):
    subject: str
    body: str
    variables: Mapping[str, str]


class Notification(NamedTuple):
    id: int
    channel: str
    environment: int
    message: Message
    due_at: float
    failures: int


def has_news(store: Store) -> bool:
    return bool(store.value("SELECT 1 FROM batch_news LIMIT 1"))


def take_news(store: Store, most: int) -> list[tuple[int, int | None]]:
    """Removes and returns the batches in which a job has ended, each with its first failed job, if any."""
    news = store.execute(
        "SELECT batch, failed_job FROM batch_news ORDER BY batch LIMIT ?", (most,)
    ).fetchall()
    if news:
        store.execute("DELETE FROM batch_news WHERE batch <= ?", (news[-1][0],))
    return news


def discard_all(store: Store) -> None:
    for table in ("batch_news", "failing_batches", "notifications"):
        store.execute(f"DELETE FROM {table} WHERE 1")  # with no WHERE, even an empty table is written


def note_failure(store: Store, batch_id: int) -> bool:
    """Marks the batch as failing. Returns False if it has been since it was submitted or last ended."""
    return bool(store.execute("INSERT OR IGNORE INTO failing_batches VALUES (?)", (batch_id,)).rowcount)


def note_end(store: Store, batch_id: int) -> None:
    store.execute("DELETE FROM failing_batches WHERE batch = ?", (batch_id,))


def add_notification(store: Store, channel: str, environment: int, message: Message) -> None:
    query = "INSERT INTO notifications (channel, environment, message) VALUES (?, ?, ?)"
    store.execute(query, (channel, environment, to_json(encode(message))))


def next_notification(store: Store, channel: str) -> Notification | None:
    query = f"SELECT {', '.join(Notification._fields)} FROM notifications WHERE channel = ?"
    row = store.execute(f"{query} ORDER BY due_at, id LIMIT 1", (channel,)).fetchone()
    return Notification(*row)._replace(message=decode(Message, from_json(row[3]))) if row else None


def conclude(store: Store, notification: Notification, failure: str | None, retry_at: float | None) -> None:
    if retry_at is None:
        store.execute("DELETE FROM notifications WHERE id = ?", (notification.id,))
    else:
        query = "UPDATE notifications SET due_at = ?, failures = failures + 1 WHERE id = ?"
        store.execute(query, (retry_at, notification.id))
    store.set_meta(f"notify.{notification.channel}", failure)


def latest_failure(store: Store, channel: str) -> str | None:
    """Returns why the channel's latest delivery failed, or None if it did not."""
    failure: str | None = store.get_meta(f"notify.{channel}")
    return failure
