"""Tells the user of a batch's first failure and of its end, from threads, so that no job waits for it."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from jobfit.backends.service import Context, Service
from jobfit.formats.codec import Undecodable
from jobfit.model.errors import UnavailableError
from jobfit.model.states import FAILED, UNFINISHED
from jobfit.queue import notifications
from jobfit.queue.batches import count_states, find_batch
from jobfit.queue.jobs import find_job
from jobfit.queue.notifications import Notification
from jobfit.queue.plans import load_environment
from jobfit.system.background import BackgroundCall

if TYPE_CHECKING:
    from jobfit.notify.delivery import NoticeDelivery
    from jobfit.settings.notify import NotifySettings

log = logging.getLogger(__name__)

_MOST_PER_TURN = 50
_DISCARD_INTERVAL_S = 2.0
_RETRY_DELAYS_S = {"mail": (3, 60, 600, 3600), "command": ()}  # a command may not be safe to repeat


class _Sender(NamedTuple):
    notification: Notification
    delivery: NoticeDelivery
    call: BackgroundCall[str]
    """Its result is why the delivery failed, or "" for a success."""


class NotificationService(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._senders: dict[str, _Sender] = {}
        """The delivery under way on each channel. One at a time keeps its notifications in order."""
        self._concluded: list[_Sender] = []
        self._needs_turn = False
        self._retry_at: float | None = None
        self._discard_at = 0.0

    def collect(self, now: float) -> None:
        self._needs_turn = False
        self._conclude_deliveries()
        if self.context.config.notify:
            self._read_news(self.context.config.notify)
        elif now >= self._discard_at:
            self._discard_at = now + _DISCARD_INTERVAL_S
            notifications.discard_all(self.store)

    def act(self, now: float) -> None:
        for sender in self._concluded:
            del self._senders[sender.notification.channel]
            if failure := sender.call.result:
                log.warning("the notification %s failed: %s", sender.notification.channel, failure)
        self._concluded, self._retry_at = [], None
        if settings := self.context.config.notify:
            self._needs_turn = notifications.has_news(self.store)  # jobs also end after `collect`
            for channel in settings.channels:
                if channel not in self._senders:
                    self._deliver_next(settings, channel, now)

    def due_at(self, now: float) -> float | None:
        return now if self._needs_turn else self._retry_at

    def is_running(self) -> bool:
        """Tells whether a delivery is due or under way. A later retry is left to the next worker."""
        return self._needs_turn or bool(self._senders)

    def has_made_a_round(self) -> bool:
        return not self.is_running()

    def close(self) -> None:
        with contextlib.suppress(UnavailableError), self.store.transaction(durable=False, patience_s=1):
            self._conclude_deliveries()
            if not self.context.config.notify:
                notifications.discard_all(self.store)
        for sender in self._senders.values():
            sender.delivery.abandon()

    def _conclude_deliveries(self) -> None:
        for sender in self._senders.values():
            sender.call.look()
        self._concluded = [sender for sender in self._senders.values() if sender.call.result is not None]
        for sent, delivery, call in self._concluded:
            may_repeat = call.result and not delivery.has_reached_some
            delays_s = _RETRY_DELAYS_S[sent.channel][sent.failures :] if may_repeat else ()
            retry_at = time.time() + delays_s[0] if delays_s else None
            notifications.conclude(self.store, sent, call.result or None, retry_at)

    def _read_news(self, settings: NotifySettings) -> None:
        from jobfit.notify.text import batch_message

        store = self.store
        for batch_id, failed_id in notifications.take_news(store, _MOST_PER_TURN):
            if not (batch := find_batch(store, batch_id)):
                continue
            failed = find_job(store, failed_id) if failed_id else None
            events = []
            if failed and failed.state in FAILED and notifications.note_failure(store, batch_id):
                events.append("failure")
            if count_states(store, batch_id).keys().isdisjoint(UNFINISHED):
                notifications.note_end(store, batch_id)
                if batch.parent is None:  # children are part of their parent's work
                    events.append("end")
            events = [event for event in events if event in settings.events]
            for event in events:
                message = batch_message(store, batch, event, failed)
                for channel in settings.channels:
                    # The mail about the end names the failures too.
                    if channel != "mail" or event == events[-1]:
                        notifications.add_notification(store, channel, batch.environment, message)

    def _deliver_next(self, settings: NotifySettings, channel: str, now: float) -> None:
        if not (notification := notifications.next_notification(self.store, channel)):
            return
        if (wait_s := notification.due_at - time.time()) > 0:
            self._retry_at = now + wait_s
            return
        from jobfit.notify.delivery import NoticeDelivery

        environment: Mapping[str, str] = os.environ
        with contextlib.suppress(Undecodable):  # That is why its jobs failed, and the user should hear of it.
            environment = load_environment(self.store, notification.environment)
        delivery = NoticeDelivery(settings, channel, notification.message, environment)
        sender = _Sender(notification, delivery, BackgroundCall(self.context.events))
        sender.call.start(lambda: delivery.run() or "")
        self._senders[channel] = sender
