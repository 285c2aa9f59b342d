"""Fills lent machines on a cluster with no pilots. What they have no room for goes to the scheduler."""

from collections.abc import Iterable

from jobfit.backends.heads import Candidate
from jobfit.backends.pilots.controller.loans import Loans
from jobfit.backends.pilots.controller.offering import place_job
from jobfit.backends.service import Context
from jobfit.command.values import values_of
from jobfit.formats.offers import Offer
from jobfit.formats.records import void_attempt
from jobfit.model.pilots import Partition
from jobfit.model.resources import Resources
from jobfit.model.runs import Features
from jobfit.policy.placement import why_no_partition
from jobfit.queue.attempts import open_attempts
from jobfit.queue.jobs import StoredJob, get_job
from jobfit.settings.pilots import PilotSettings

_MOST_CONSIDERED = 200


class Lending:
    """Counts, for one turn, the room that is left on the machines that are lent."""

    def __init__(
        self, context: Context, settings: PilotSettings, loans: Loans, on_offer: Iterable[Offer]
    ) -> None:
        self._context, self._settings, self._loans = context, settings, loans
        self._rooms = {token: loans.free(token) for token in loans.partitions}
        for offer in on_offer:
            any(self._reserve(token, offer.need) for token in self._rooms)

    def partitions_for(self, head: Candidate) -> list[Partition]:
        return self._find_room(head.job, head.lane.kind, head.features)

    def take_back_pending(self) -> list[tuple[int, int]]:
        """Withdraws steps from the far end of the scheduler's queue. They come back here as waiting ones."""
        store, taken = self._context.store, []
        place = ("batch", self._settings.cluster.name)
        pending = [a for a in open_attempts(store) if (a.backend, a.cluster) == place and not a.started_at]
        for attempt in reversed(pending[-_MOST_CONSIDERED:]):
            if not any(room.millicpus > 0 for room in self._rooms.values()):
                break
            job = get_job(store, attempt.job)
            features = Features(attempt.input_bytes, values_of(job.plan, job.spec, job.step))
            if job.next_step.need.wants_own_job or not self._find_room(job, attempt.kind, features):
                continue
            if void_attempt(store.layout.record(job.id, attempt.serial), "withdrawn", store.layout.host_name):
                taken.append((job.id, attempt.serial))
        return taken

    def _find_room(self, job: StoredJob, kind: str, features: Features) -> list[Partition]:
        """Reserves room for a step, and returns the machine if one has it. No step is cut to fit."""
        context, step = self._context, job.next_step
        is_unknown = step.need.mem is None and not context.models.of(kind).runs
        usual_bytes = (is_unknown and self._settings.cluster.memory_bytes) or 0
        for token, partition in self._loans.partitions.items():
            if why_no_partition(step.need, [partition]) or usual_bytes > partition.bounds.most.memory_bytes:
                continue
            placement = place_job(context.store, context.models, job, kind, features, [partition])
            if placement.is_whole and self._reserve(token, placement.need):
                return [partition]
        return []

    def _reserve(self, token: str, need: Resources) -> bool:
        if has_room := not self._rooms[token].lacks(need):
            self._rooms[token] = self._rooms[token].plus(need, -1)
        return has_room
