"""One round of provisioning for a cluster. It blocks on the scheduler, and never uses the database."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from jobfit.backends.pilots.controller.census import Census
from jobfit.backends.pilots.controller.publishing import stop_orphaned_steps
from jobfit.formats.fleets import (
    Fleet,
    Pilot,
    PilotSpec,
    PilotStatus,
    fleet_folder,
    load_fleet,
    save_fleet,
    win_status,
    write_spec,
)
from jobfit.formats.layout import Layout
from jobfit.formats.offers import Offers
from jobfit.model.pilots import Demand
from jobfit.policy.provisioning import Launch, Provision, provision
from jobfit.schedulers.arrays import JobArray, NoAnswer, Size, is_token, new_token
from jobfit.schedulers.following import Survey
from jobfit.schedulers.refusals import Refusal
from jobfit.schedulers.scheduler import Scheduler
from jobfit.schedulers.submit_file import render_submit_files
from jobfit.settings.pilots import PilotSettings


class RoundResult(NamedTuple):
    fleet: Fleet
    launches: Sequence[Launch] = ()
    cancelled: Sequence[str] = ()
    """These are ids in the scheduler."""
    refusals: Sequence[str] = ()


class Round:
    """Takes a census, then cancels and submits pilots. Hold `fleet_lock` from before making one."""

    def __init__(self, layout: Layout, settings: PilotSettings, environment: Mapping[str, str]) -> None:
        self._layout = layout
        self._settings = settings
        self._environment = environment
        self._scheduler = Scheduler(settings.cluster, environment)
        self._folder = fleet_folder(layout, settings.cluster.name)
        self._fleet = load_fleet(layout, settings.cluster.name)._replace(trouble=None)
        self._census = Census(settings, self._fleet, self._folder)
        self._launches: list[Launch] = []
        self._refusals: list[str] = []

    def preview(self, demand: Sequence[Demand]) -> RoundResult:
        """Returns what `run` would do. It changes nothing."""
        try:
            self._census.take(self._scheduler)
        except NoAnswer as error:
            return RoundResult(self._current()._replace(trouble=str(error)))
        decision = self._decide(demand)
        pilots = [self._census.pilots[name] for name in self._due_for_dismissal(decision, demand)]
        return RoundResult(self._current(), decision.launches, [p.id or p.name for p in pilots])

    def submit_file(self, launch: Launch) -> str:
        tasks = min(launch.pilots, self._most_in_array(launch))
        files = render_submit_files(
            self._settings.submit_with[launch.partition.name], self._array(launch, tasks)
        )
        return next(iter(files.values()))

    def run(
        self, find_demand: Callable[[], Sequence[Demand]], environment_id: int | None = None
    ) -> RoundResult:
        """Makes the round. Demand is found after the census, so a step just picked up is not counted."""
        self._fleet = self._fleet._replace(
            environment=environment_id or self._fleet.environment, round_at=self._census.now
        )
        cancelled = []
        try:
            survey = self._census.take(self._scheduler)
            decision = self._decide(demand := find_demand())
            self._forget_ended()
            cancelled = self._dismiss(self._due_for_dismissal(decision, demand), survey)
            for launch in decision.launches:
                self._launch(launch)
        except NoAnswer as error:
            self._fleet = self._fleet._replace(trouble=str(error))
        save_fleet(self._layout, fleet := self._current())
        return RoundResult(fleet, self._launches, cancelled, self._refusals)

    def _current(self) -> Fleet:
        return self._fleet._replace(
            pilots=list(self._census.pilots.values()), health=dict(self._census.health)
        )

    def _decide(self, demand: Sequence[Demand]) -> Provision:
        census, settings = self._census, self._settings
        return provision(demand, settings.partitions, census.supply(), settings.prioritize, census.most_new())

    def _due_for_dismissal(self, decision: Provision, demand: Sequence[Demand]) -> list[str]:
        """Returns the unneeded pilots to cancel. A dip in demand must outlast one poll."""
        census, unneeded, due = self._census, set(decision.unneeded), []
        patience_s = self._settings.cluster.poll_s if demand else 0.0
        for name, pilot in census.pilots.items():
            since = (pilot.unneeded_since or census.now) if name in unneeded else None
            census.pilots[name] = pilot._replace(unneeded_since=since)
            if since and abs(census.now - since) >= patience_s and not pilot.departure:
                due.append(name)
        return due

    def _dismiss(self, names: Sequence[str], survey: Survey | None) -> list[str]:
        pilots, dismissed = self._census.pilots, []
        for pilot in (pilots[name] for name in names):
            if win_status(f"{self._folder}/{pilot.token}", pilot.position, PilotStatus(dismissed=True)):
                pilots[pilot.name] = pilot._replace(state="leaving")
                dismissed.append(pilot.id or pilot.name)
        if survey:
            survey.cancel({(p.token, p.position) for p in pilots.values() if p.state == "leaving"})
        return dismissed

    def _forget_ended(self) -> None:
        """Removes the arrays whose pilots have all ended, and whose steps are accounted for."""
        pilots = self._census.pilots
        needed = stop_orphaned_steps(self._layout, Offers(self._folder), pilots.values())
        for token in {pilot.token for pilot in pilots.values()} - needed:
            self._forget(token)

    def _forget(self, token: str) -> None:
        pilots = self._census.pilots
        for pilot in [pilot for pilot in pilots.values() if pilot.token == token]:
            del pilots[pilot.name]
            if self._settings.keep_logs:  # one that turns up after all must not start
                win_status(f"{self._folder}/{token}", pilot.position, PilotStatus(dismissed=True))
        if is_token(token) and not self._settings.keep_logs:
            shutil.rmtree(f"{self._folder}/{token}", ignore_errors=True)

    def _launch(self, launch: Launch) -> None:
        """Submits a partition's pilots. A refusal stops only that partition."""
        name, left, most = launch.partition.name, launch.pilots, self._most_in_array(launch)
        while left and self._census.most_new().get(name, 1):
            tasks = min(left, most)
            try:
                self._submit(launch, tasks)
            except Refusal as error:
                if most := error.fewer_tasks:
                    continue
                if error.kind in ("final", "unknown"):
                    self._census.count_failure(name, f"a pilot was refused: {error}")
                else:
                    self._fleet = self._fleet._replace(trouble=str(error))
                self._refusals.append(f"partition {name}: {error}")
                return
            left -= tasks

    def _submit(self, launch: Launch, tasks: int) -> None:
        partition, census = launch.partition, self._census
        site, array = self._settings.submit_with[partition.name], self._array(launch, tasks)
        pilots = [
            Pilot(array.token, position, partition.name, launch.shape, since=census.now)
            for position in range(tasks)
        ]
        census.pilots.update((pilot.name, pilot) for pilot in pilots)
        save_fleet(self._layout, self._current())
        spec = PilotSpec(
            partition=partition.name,
            shape=launch.shape,
            least=partition.bounds.least,
            most=partition.bounds.most,
            lifetime_s=partition.lifetime_s,
            retire_s=partition.retire_s,
            idle_exit_s=partition.idle_exit_s,
            setup=site.setup,
            payload=partition.payload,
            payload_folder=self._settings.folder,
            gpu_resource=site.gpu_resource.partition(":")[0],
        )
        write_spec(array.folder, spec)
        try:
            ids = Scheduler(site, self._environment).submit(array)
        except Refusal:
            self._forget(array.token)
            raise
        for pilot, task_id in zip(pilots, ids, strict=True):
            census.pilots[pilot.name] = pilot._replace(id=task_id)
        health = census.health[partition.name]
        census.health[partition.name] = health._replace(launched=health.launched + tasks)
        self._launches.append(launch._replace(pilots=tasks))

    def _most_in_array(self, launch: Launch) -> int:
        return self._settings.cluster.max_array if launch.partition.arrays else 1

    def _array(self, launch: Launch, tasks: int) -> JobArray:
        partition, shape, token = launch.partition, launch.shape, new_token()
        size = Size(
            cpus=shape.millicpus // 1000,
            memory_bytes=shape.memory_bytes or None,
            time_s=partition.time_s,
            gpus=shape.gpus,
            scratch_bytes=shape.disk_bytes or None,
            whole_node=partition.whole_node,
        )
        folder, python = f"{self._folder}/{token}", self._settings.cluster.python or sys.executable
        return JobArray(token, folder, size, (python, "-m", "jobfit.backends.pilots", folder), tasks, "pilot")
