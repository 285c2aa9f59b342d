"""Brings a fleet up to date with the scheduler's queue and with the pilots' own statuses."""

import contextlib
import os
import time
import zlib
from collections import Counter
from collections.abc import Mapping

from jobfit.formats.fleets import Fleet, Health, Pilot, PilotStatus, read_status
from jobfit.model.pilots import room_of
from jobfit.model.resources import Resources
from jobfit.policy.provisioning import Supply
from jobfit.schedulers.arrays import ArrayTask, JobArray, Size
from jobfit.schedulers.listing import EMPTY_LISTING_PATIENCE, Key, Listing
from jobfit.schedulers.runner import one_line
from jobfit.schedulers.scheduler import Scheduler
from jobfit.schedulers.submit_file import SCRIPT_FILE
from jobfit.settings.pilots import PilotSettings

_LOG_CHARS = 400
_NO_FAULT_OF_THE_PARTITION = ("cancelled", "node", "time")


class Census:
    """It changes no file, so a dry run can take one too."""

    def __init__(self, settings: PilotSettings, fleet: Fleet, folder: str) -> None:
        self._settings = settings
        self._folder = folder
        self._partitions = {partition.name: partition for partition in settings.partitions}
        self._statuses: dict[str, PilotStatus | None] = {}
        self.now = time.time()
        self.pilots = {pilot.name: pilot for pilot in fleet.pilots}
        self.tasks: Mapping[Key, ArrayTask] = {}
        self.health: dict[str, Health] = {}
        for name, partition in self._partitions.items():
            text = ascii((partition, settings.submit_with[name]._replace(pilots=(), provision=None)))
            # This is the first release's spelling, so that an upgrade does not lift a pause.
            text = text.replace("=Resources(", "=Shape(").replace(", named=mappingproxy({}))", ")")
            checksum, known = zlib.crc32(text.encode()), fleet.health.get(name, Health())
            self.health[name] = (
                known if known.settings == checksum else Health(checksum, launched=known.launched)
            )

    def take(self, scheduler: Scheduler) -> None:
        """Raises NoAnswer, having concluded nothing, if the scheduler cannot be asked."""
        live = [pilot for pilot in self.pilots.values() if pilot.state != "ended"]
        if not live:
            return
        listing = Listing(scheduler, arrays := self._arrays())
        for array in arrays.values():
            with contextlib.suppress(OSError):
                os.listdir(array.folder)  # makes NFS look afresh for a status that was not there
        self._statuses = {p.name: read_status(arrays[p.token].folder, p.position) for p in live}
        listing.add_history((p.token, p.position) for p in live if not self._may_be_absent(p))
        self.tasks, self.now = listing.tasks, time.time()
        patience_s = self._settings.cluster.record_wait_s * (
            EMPTY_LISTING_PATIENCE if listing.is_empty else 1
        )
        for pilot in live:
            task = self.tasks.get((pilot.token, pilot.position))
            if task and task.state != "ended":
                pilot = self._follow(pilot._replace(id=task.id, missing_since=None), task)
            elif (
                task
                or self._may_be_absent(pilot)
                or abs(self.now - (pilot.missing_since or self.now)) > patience_s
            ):
                pilot = self._conclude(pilot, task, scheduler, arrays[pilot.token])
            else:
                pilot = pilot._replace(missing_since=pilot.missing_since or self.now)
            self.pilots[pilot.name] = pilot

    def supply(self) -> list[Supply]:
        return [
            Supply(p.name, p.partition, p.state == "pending", self._room(p), self._age_s(p))
            for p in self.pilots.values()
            if p.state != "ended"
        ]

    def most_new(self) -> dict[str, int]:
        """A paused partition gets no pilot, and after the pause one at a time until one of them works."""
        unproven = {p.partition for p in self.pilots.values() if p.state != "ended" and not p.proven}
        return {
            name: int(self.now >= health.paused_until and name not in unproven)
            for name, health in self.health.items()
            if health.paused_until is not None
        }

    def count_failure(self, name: str, cause: str) -> None:
        if partition := self._partitions.get(name):
            failures = self.health[name].failures + 1
            until = self.now + partition.pause_s if failures >= partition.max_failures else None
            self.health[name] = self.health[name]._replace(failures=failures, cause=cause, paused_until=until)

    def _arrays(self) -> dict[str, JobArray]:
        tasks = Counter(pilot.token for pilot in self.pilots.values())
        return {
            token: JobArray(token, f"{self._folder}/{token}", Size(), (), n) for token, n in tasks.items()
        }

    def _may_be_absent(self, pilot: Pilot) -> bool:
        """Returns whether its absence from the queue is no surprise."""
        status = self._statuses.get(pilot.name)
        # The submit file is written before the call, so without one there was no call.
        if not pilot.id and not os.path.exists(f"{self._folder}/{pilot.token}/{SCRIPT_FILE}"):
            return True
        return pilot.state == "leaving" or bool(status and (status.ending or status.dismissed))

    def _follow(self, pilot: Pilot, task: ArrayTask) -> Pilot:
        status = self._statuses[pilot.name]
        if pilot.state == "leaving" or (status and status.dismissed):
            return pilot._replace(state="leaving")
        if task.state == "stuck":
            return pilot._replace(state="leaving", reason=task.reason, cause=task.cause or "start")
        pilot = pilot._replace(reason=task.reason or "held" * (task.state == "held"))
        if pilot.state == "pending" and (status or task.state == "running"):
            pilot = pilot._replace(state="running", since=self.now)
        partition = self._partitions.get(pilot.partition)
        if not status or not partition or status.failed:
            return pilot
        # Only its end shows that a payload works, but a paused partition can't wait a lifetime for that.
        on_trial = partition.payload and self.health[partition.name].paused_until and not status.ending
        return (
            self._prove(pilot)
            if status.steps or (on_trial and self._age_s(pilot) >= partition.join_s)
            else pilot
        )

    def _conclude(self, pilot: Pilot, task: ArrayTask | None, scheduler: Scheduler, array: JobArray) -> Pilot:
        status = self._statuses[pilot.name]
        cause, reason = (task.cause, task.reason) if task and not pilot.cause else (pilot.cause, pilot.reason)
        if cause in (None, "cancelled") and (found := scheduler.cause_in_log(array, pilot.position)):
            cause, reason = found
        said = reason and f"{scheduler.settings.scheduler} says: {reason}"
        problem = None
        if status and status.failed:
            problem = status.ending
        elif cause == "memory":
            problem = f"it ran out of memory; {said}"
        elif status and status.ending:
            pilot = self._prove(pilot._replace(proven=False))
        elif cause not in _NO_FAULT_OF_THE_PARTITION and not (status and status.dismissed):
            log = one_line(scheduler.log_tail(array, pilot.position))[-_LOG_CHARS:]
            what = "it is gone without a word" if status else "it never started"
            if not (status or log or cause):
                what += " (nodes have to see the state directory and jobfit's Python)"
            problem = "; ".join(filter(None, (what, said, log and f"its log ends: {log}")))
            if not (pilot.id or task or status or log):
                problem = None  # the scheduler never had it
        # With no folder, a round has removed it since this dry run began.
        if problem and os.path.isdir(array.folder):
            self.count_failure(pilot.partition, f"pilot {pilot.id or pilot.name}: {problem}")
        return pilot._replace(state="ended", since=self.now, cause=cause, reason=reason)

    def _prove(self, pilot: Pilot) -> Pilot:
        if not pilot.proven and (health := self.health.get(pilot.partition)):
            self.health[pilot.partition] = Health(health.settings, launched=health.launched)
        return pilot._replace(proven=True)

    def _age_s(self, pilot: Pilot) -> float:
        return max(0.0, self.now - pilot.since) if pilot.state == "running" else 0.0

    def _room(self, pilot: Pilot) -> Resources:
        status, partition = self._statuses.get(pilot.name), self._partitions.get(pilot.partition)
        if pilot.state == "pending":
            return room_of(pilot.shape)
        if pilot.state == "leaving" or pilot.missing_since or not partition:
            return Resources()
        if partition.payload and self._age_s(pilot) >= partition.join_s:
            return Resources()  # whatever it could take has left the demand by now
        return status.free if status else room_of(pilot.shape)
