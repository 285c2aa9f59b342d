"""Runs one cluster's own pilots inside the worker: when to offer, when to read, and when to make a round."""

import contextlib
import functools
import logging
from collections.abc import Mapping, Sequence

from jobfit.backends.heads import Candidate
from jobfit.backends.pilots.controller.external import report
from jobfit.backends.pilots.controller.lending import Lending
from jobfit.backends.pilots.controller.loans import Loans
from jobfit.backends.pilots.controller.offering import heads_for_pilots, open_offers
from jobfit.backends.pilots.controller.publishing import News, key_of, sync_offers
from jobfit.backends.pilots.controller.rounds import Round, RoundResult
from jobfit.backends.pilots.controller.site import pilots_at_site
from jobfit.backends.pilots.controller.tracker import OfferTracker
from jobfit.backends.remote.launcher import RemoteLauncher
from jobfit.backends.service import Context
from jobfit.formats.fleets import Fleet, fleet_folder, fleet_lock, load_fleet
from jobfit.formats.layout import Layout
from jobfit.formats.offers import Offer, Offers
from jobfit.formats.orders import Order
from jobfit.model.errors import InputError, JobfitError, UnavailableError
from jobfit.model.pilots import Demand, Partition
from jobfit.policy.placement import why_no_partition
from jobfit.queue.attempts import find_attempt
from jobfit.schedulers.site import FRESH_S, read_site
from jobfit.settings.config import Config
from jobfit.settings.pilots import PilotSettings
from jobfit.system.background import BackgroundCall

log = logging.getLogger(__name__)

_TAKEN_WITHIN_S = 2.0
_LOANS_INTERVAL_S = 0.5
_LEFT_LYING_S = 15.0


class PilotLauncher(RemoteLauncher):
    shortest_gap_s, longest_gap_s, reading_share = 0.05, 2.0, 0.2

    def __init__(self, context: Context, name: str) -> None:
        super().__init__(context, name)
        self._files = Offers(fleet_folder(self.store.layout, name))
        self._files.migrate()
        self._tracker = OfferTracker(self.store, context.models, name)
        try:
            self._fleet = load_fleet(self.store.layout, name)
        except UnavailableError as error:
            self._fleet = Fleet(name, trouble=str(error))
        self._config: Config | None = None
        self._settings = PilotSettings(self._unconfigured)
        self._syncing: BackgroundCall[News] = self._new_call()
        self._rounding: BackgroundCall[RoundResult] = self._new_call()
        self._opened: list[tuple[Offer, Order]] = []
        self._unpublished: list[tuple[Offer, Order]] = []
        self._publishing: list[tuple[Offer, Order]] = []
        self._environment_id: int | None = None
        self._loans = Loans(self.store.layout, self._files)
        self._loans_at = self._take_back_at = 0.0
        self._taken_back: list[tuple[int, int]] = []
        self._is_offering = True
        self._must_sync_offers = True
        self._was_dispatched = self._has_more = self._has_made_a_round = self._was_urgent = False

    def watch(self, now: float) -> None:
        super().watch(now)
        if now >= self._loans_at:
            self._loans_at = now + _LOANS_INTERVAL_S
            self._is_stale |= self._loans.look(now, self._settings.cluster.record_wait_s)

    def collect(self, now: float) -> None:
        tracker, news = self._tracker, self._syncing.result
        self._read_settings()
        tracker.partitions = (*self._settings.partitions, *self._loans.partitions.values())
        if self._is_stale or self.context.changed_elsewhere:
            tracker.load()
            self._is_stale = False
        if self._rounding.result:
            self._fleet = self._rounding.result.fleet
        if news and not news.failure:
            pilots = [*self._fleet.pilots, *self._loans.pilots.values()]
            tracker.note_news(news, pilots, self._settings.cluster.record_wait_s)
        if not self._is_offering and not self._was_dispatched:
            tracker.take_back(tracker.on_offer())  # the worker drains
        if self._rounding.result or news:
            tracker.explain_waiting(self._fleet, (news and news.failure) or self._fleet.trouble)
        self._was_dispatched = self._has_more = False

    def dispatch(self, now: float) -> None:
        self._was_dispatched = True
        if self._settings.partitions and self.context.heads.on(self._name):
            on_offer = self._tracker.on_offer()
            self._opened, self._has_more = open_offers(
                self.context, self._name, on_offer, self._partitions_for
            )
        elif self._loans.partitions and not self._settings.partitions:
            self._lend(now)
        for offer, _ in self._opened:
            self._tracker.add(offer)
        self.context.must_sync |= bool(self._opened)

    def _lend(self, now: float) -> None:
        if now - self._changed_at > _LEFT_LYING_S:
            self._tracker.take_back(self._tracker.on_offer())
        lending = Lending(self.context, self._settings, self._loans, self._tracker.on_offer())
        self._opened = open_offers(self.context, self._name, (), lending.partitions_for)[0]
        is_under_way = any(find_attempt(self.store, *key) for key in self._taken_back)
        if now >= self._take_back_at and not is_under_way:
            self._take_back_at, self._taken_back = now + _LOANS_INTERVAL_S, lending.take_back_pending()

    def _partitions_for(self, head: Candidate) -> Sequence[Partition]:
        """Returns all partitions, or none if the step could never start in any. Its lane is then told why."""
        if problem := why_no_partition(head.job.next_step.need, self._tracker.partitions):
            self.context.heads.explain(head, "cluster", problem)
        return () if problem else self._tracker.partitions

    def act(self, now: float) -> None:
        self._is_offering = self._was_dispatched
        self._unpublished += self._opened
        self._opened = []
        self._finish_calls(now)
        if not self._syncing.is_busy and self._wants_sync() and now >= self._sync_at():
            self._publishing = [e for e in self._unpublished if key_of(e[0].ticket) in self._tracker.open]
            self._unpublished, self._must_sync_offers = [], False
            paths = {key: self._tracker.record_path(key) for key in self._tracker.open}
            kept = (self._fleet.environment, self._environment_id)
            self._syncing.start(functools.partial(sync_offers, self._files, self._publishing, paths, kept))
        elif self._wants_round() and now >= self._pace.survey_at:
            self._rounding.start(
                functools.partial(
                    _make_round,
                    self.store.layout,
                    self.store.caller.environment,
                    self._settings,
                    self._tracker.on_offer(),
                    self._environment_id,
                    self._fleet,
                )
            )

    def undo(self) -> None:
        self._opened, self._is_stale = [], True
        self._tracker.undo()

    def due_at(self, now: float) -> float | None:
        due = [
            now if self._has_more else None,
            self._loans_at if self._loans.pilots else None,
            self._sync_at() if self._wants_sync() and not self._syncing.is_busy else None,
            self._pace.survey_at if self._wants_round() else None,
        ]
        return min((max(at, now) for at in due if at is not None), default=None)

    def is_running(self) -> bool:
        must_cancel = self._wants_round() and any(pilot.state == "pending" for pilot in self._fleet.pilots)
        is_busy = self._syncing.is_busy or self._rounding.is_busy
        return is_busy or self._wants_sync() or (must_cancel and not self._fleet.trouble)

    def has_work(self) -> bool:
        """Returns whether steps wait or pilots are left. The worker stays to cancel those and clean up."""
        partitions = self._settings.partitions
        heads = heads_for_pilots(self.context.heads, self._name) if partitions else []
        waits = any(not why_no_partition(head.job.next_step.need, partitions) for head in heads)
        return self.is_running() or waits or (self._wants_round() and not self._fleet.trouble)

    def has_made_a_round(self) -> bool:
        is_busy = self._rounding.is_busy or self._publishing or self._unpublished or self._has_more
        has_nothing_to_do = not self._syncing.is_busy and not self._wants_round()
        return bool(self._trouble) or (not is_busy and (self._has_made_a_round or has_nothing_to_do))

    def _read_settings(self) -> None:
        """Reads the pilots' settings. If the cluster is no longer configured, its records are still read."""
        if self._config is self.context.config and not (
            self._rounding.result or self.context.changed_elsewhere
        ):
            return
        self._config, earlier, layout = self.context.config, self._settings, self.store.layout
        try:
            self._settings = pilots_at_site(
                layout, self._config.cluster(self._name), self.store.caller.environment
            )
        except InputError:
            self._settings = PilotSettings(earlier.cluster)
        if (self._settings.partitions, self._settings.cluster) != (earlier.partitions, earlier.cluster):
            self._pace.poll_s, self._is_stale = self._settings.cluster.poll_s, True
            self._pace.hurry()

    def _wants_sync(self) -> bool:
        return bool(self._tracker.open) or self._must_sync_offers

    def _sync_at(self) -> float:
        return 0.0 if self._unpublished and not self._trouble else self._read_at

    def _wants_round(self) -> bool:
        """Returns whether rounds are needed. The first waits until the offers, its demand, have been read."""
        settings = self._settings
        if self._rounding.is_busy or not self._read_at or settings.serves_another_engine:
            return False
        in_use = self._fleet.pilots or (
            settings.partitions and (self._tracker.open or not self._has_made_a_round)
        )
        return bool(settings.cluster.scheduler and in_use)

    def _finish_calls(self, now: float) -> None:
        tracker = self._tracker
        if outcome := self._rounding.finish():
            self._has_made_a_round = True
            self._pace.surveyed(now, failed=outcome.fleet.trouble is not None)
        on_offer = tracker.on_offer()
        self._must_sync_offers |= self._note_progress(now, len(tracker.open), len(on_offer))
        if news := self._syncing.finish():
            self._note_sync(news, now)
        states = {pilot.state for pilot in self._fleet.pilots}
        # Pilots that were running at the last round may have left since.
        stands_still = len(on_offer) == len(tracker.open) and now - self._changed_at > _TAKEN_WITHIN_S
        lacks_pilots = (
            bool(on_offer) and "pending" not in states and (stands_still or "running" not in states)
        )
        has_surplus = not tracker.open and bool(states - {"running"})
        is_urgent = tracker.awaits_census or lacks_pilots or has_surplus
        if is_urgent and not self._was_urgent:
            self._pace.hurry()
        self._was_urgent = is_urgent

    def _note_sync(self, news: News, now: float) -> None:
        self._note_trouble(news.failure)
        if news.failure:
            self._unpublished[:0] = self._publishing
        elif self._publishing:
            self._environment_id = self._publishing[-1][0].environment
        elif self._environment_id is None:
            self._environment_id = max(
                (offer.environment for offer in self._tracker.on_offer()), default=None
            )
        self._publishing = []
        self._note_reading(now, news.took_s)


def _make_round(
    layout: Layout,
    environment: Mapping[str, str],
    settings: PilotSettings,
    offers: Sequence[Offer],
    environment_id: int | None,
    known: Fleet,
) -> RoundResult:
    """Makes a round in the latest submitter's environment, since one under cron finds no scheduler."""
    name = settings.cluster.name
    files = Offers(fleet_folder(layout, name))

    def find_demand() -> list[Demand]:
        pickups = files.pickups()
        return [offer.demand for offer in offers if offer.ticket not in pickups]

    try:
        with fleet_lock(layout, name):
            environment_id = environment_id or load_fleet(layout, name).environment
            with contextlib.suppress(FileNotFoundError):  # `clean` removes it with its last job.
                environment = files.read_environment(environment_id) if environment_id else environment
            outcome = Round(layout, settings, environment).run(find_demand, environment_id)
        # A pilot that can never start shows that what is known of the limits is out of date.
        is_surprised = any(pilot.cause == "start" for pilot in outcome.fleet.pilots)
        read_site(layout, settings.cluster, environment, 0 if is_surprised else FRESH_S)
    except (OSError, JobfitError) as error:
        outcome = RoundResult(known._replace(trouble=str(error)))
    for problem in (*outcome.refusals, outcome.fleet.trouble):
        if problem and problem != known.trouble:
            log.warning("%s: %s", name, problem)
    try:
        report(settings, outcome, environment)
    except (OSError, UnavailableError) as error:
        log.warning("%s", error)
    return outcome
