"""Sends the jobs that are a cluster's worker, and finds out whether they still exist. It may block."""

import contextlib
import math
import os
import shutil
import sys
import time
from collections.abc import Mapping

from jobfit.formats.layout import Layout, worker_job_host
from jobfit.formats.rosters import Roster, Shift, change_roster
from jobfit.model.departures import Departure
from jobfit.model.errors import UnavailableError
from jobfit.model.pilots import USUAL_TIME_S
from jobfit.model.plan import Need
from jobfit.model.units import GIB
from jobfit.schedulers.arrays import JobArray, NoAnswer, Size, new_token
from jobfit.schedulers.following import Survey, describe_end
from jobfit.schedulers.refusals import Refusal
from jobfit.schedulers.routing import first_that_fits, queues_for
from jobfit.schedulers.scheduler import Scheduler
from jobfit.schedulers.site import as_it_applies, known_site
from jobfit.settings.config import Config
from jobfit.system.files import names_in
from jobfit.system.nfs import fresh

_MOST_FAILURES = 3
_SILENCE_S = 30.0
_LOGS_KEPT_S = 86400.0


class Shifts:
    def __init__(self, layout: Layout, config: Config, cluster: str, environment: Mapping[str, str]) -> None:
        self.layout = layout._replace(host=worker_job_host(cluster))
        self._config, self._settings = config, config.cluster(cluster)
        self._environment = environment
        self._scheduler = Scheduler(self._settings, environment)

    def check(self, is_urgent: bool = False) -> Roster:
        """Strikes off the shifts that are gone. It asks the scheduler once in each `poll`, or second."""
        now, is_due, gap_s = time.time(), False, min(self._settings.poll_s, 1 if is_urgent else math.inf)

        def take_turn_to_ask(roster: Roster) -> Roster:
            nonlocal is_due
            is_due = bool(_shifts(roster)) and abs(now - roster.asked_at) >= gap_s
            return roster._replace(asked_at=now) if is_due else roster

        roster = change_roster(self.layout, take_turn_to_ask)
        if not is_due:
            return roster
        try:
            survey = Survey(self._scheduler, (self._array(shift.token) for shift in _shifts(roster)))
            survey.cancel()
        except NoAnswer:
            return roster
        keys = [(token, 0) for token in survey.arrays]
        survey.ask_accounting(keys)
        survey.read_logs(keys)
        return change_roster(self.layout, lambda latest: self._after(latest, _shifts(roster), survey))

    def send_successor(self, even_if_on_duty: bool = False) -> None:
        """Submits the next worker's job, if one is needed. Raises UnavailableError if that fails."""
        size = self._size()
        new, trouble = Shift(new_token(), time.time(), size.time_s or 0), None

        def enter(roster: Roster) -> Roster:
            nonlocal trouble
            is_served = roster.on_duty and not (roster.on_duty.departure or even_if_on_duty)
            if roster.successor or is_served or not roster.calls:
                return roster
            trouble = roster.trouble if roster.failures >= _MOST_FAILURES else None
            return roster._replace(failures=0) if trouble else roster._replace(successor=new)

        if change_roster(self.layout, enter).successor == new:
            self._remove_old_folders()
            trouble = self._submit(new, size)
        if trouble:
            raise UnavailableError(
                f"the worker cannot run as a job of {self._settings.name}: {trouble}. The jobs are queued;"
                " when that is mended, `jobfit wait` starts it."
            )

    def cancel(self, shift: Shift) -> None:
        """Cancels a shift that is off the roster. It would leave as soon as it started anyway."""
        with contextlib.suppress(NoAnswer):
            Survey(self._scheduler, [self._array(shift.token)]).cancel([(shift.token, 0)])

    def _submit(self, new: Shift, size: Size) -> str | None:
        trouble = task_id = None
        try:
            (task_id,) = self._scheduler.submit(self._array(new.token, size))
        except NoAnswer:
            return None  # It is looked for at the next check.
        except Refusal as error:
            trouble = str(error)

        def note(roster: Roster) -> Roster:
            on_duty, successor = (
                (None if trouble else shift._replace(id=task_id))
                if shift and shift.token == new.token
                else shift
                for shift in (roster.on_duty, roster.successor)
            )
            return roster._replace(on_duty=on_duty, successor=successor, trouble=trouble or roster.trouble)

        change_roster(self.layout, note)
        return trouble

    def _after(self, roster: Roster, surveyed: list[Shift], survey: Survey) -> Roster:
        """Returns the roster without the shifts that are gone. One that has changed meanwhile stays."""
        kept: list[Shift | None] = []
        for shift in (roster.on_duty, roster.successor):
            if shift and shift in surveyed:
                key, is_on_duty = (shift.token, 0), shift == roster.on_duty
                shift = shift._replace(departure=survey.departure(key, shift.departure))
                if survey.is_queued(key):
                    shift = shift._replace(id=survey.tasks[key].id, reason=survey.tasks[key].reason)
                elif shift.departure and self._is_gone(shift, shift.departure, is_on_duty, survey):
                    what = f"job {shift.id or shift.token} has ended"
                    trouble = describe_end(what, self._settings.scheduler, shift.departure, survey.logs[key])
                    roster, shift = roster._replace(failures=roster.failures + 1, trouble=trouble), None
            kept.append(shift)
        return roster._replace(on_duty=kept[0], successor=kept[1])

    def _is_gone(self, shift: Shift, departure: Departure, is_on_duty: bool, survey: Survey) -> bool:
        """Returns whether to strike off a shift that is not listed. Only for one on duty could that harm."""
        if not is_on_duty:
            is_being_sent = abs(time.time() - shift.sent_at) < self._settings.command_timeout_s
            return bool(shift.id or departure.confirmed or not is_being_sent)
        with contextlib.suppress(OSError):
            if (
                not departure.confirmed
                and time.time() - os.stat(fresh(self.layout.own("view"))).st_mtime < _SILENCE_S
            ):
                return False
        return survey.is_gone((shift.token, 0), departure, is_expected=True)

    def _size(self) -> Size:
        settings = self._settings
        site = as_it_applies(known_site(self.layout, settings), settings, self._environment)
        memory_bytes, time_s = (
            (4 if settings.limits_address_space else 1) * GIB,
            settings.time_s or USUAL_TIME_S,
        )
        queue = first_that_fits(queues_for(settings, site, Need()), 1, memory_bytes, time_s)
        return Size(
            memory_bytes=min(memory_bytes, queue.max_memory_bytes or memory_bytes),
            time_s=min(time_s, queue.max_time_s or time_s),
            queue=queue.name if queue.name != settings.queue else None,
            directives=queue.directives,
        )

    def _array(self, token: str, size: Size | None = None) -> JobArray:
        settings = self._settings
        where = (self.layout.root, self._config.path, settings.name, token)
        command = (settings.python or sys.executable, "-m", "jobfit.worker.as_job", *where)
        return JobArray(
            token, self.layout.own(f"shifts/{token}"), size or Size(), command, 1, "jobfit-worker"
        )

    def _remove_old_folders(self) -> None:
        live = {shift.token for shift in _shifts(change_roster(self.layout, lambda roster: roster))}
        for token in set(names_in(self.layout.own("shifts"))) - live:
            with contextlib.suppress(OSError):
                if (
                    time.time() - os.stat(folder := self.layout.own(f"shifts/{token}")).st_mtime
                    > _LOGS_KEPT_S
                ):
                    shutil.rmtree(folder)


def _shifts(roster: Roster) -> list[Shift]:
    return [shift for shift in (roster.on_duty, roster.successor) if shift]
