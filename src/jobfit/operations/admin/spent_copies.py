"""Finds the copies of cleaned jobs' environments and commands that were written for a scheduler."""

import glob
import os
from collections.abc import Iterator

from jobfit.backends.batch.orders import ORDERS_FILE
from jobfit.formats.fleets import all_fleets, fleet_folder
from jobfit.formats.layout import WORKER_JOB
from jobfit.formats.rosters import read_roster
from jobfit.queue.arrays import clusters_in_use, submissions_to
from jobfit.queue.db.store import Store
from jobfit.queue.plans import load_text
from jobfit.schedulers.arrays import TOKEN_PREFIX
from jobfit.schedulers.submit_file import ENVIRONMENT_FILE
from jobfit.system.files import names_in


def spent_copies(store: Store) -> list[str]:
    """Lists the environments and commands, written for a scheduler, that nothing uses any more.

    They may hold secrets, so they go at once, while the scheduler's logs beside them stay for a time.
    The files are listed before what is in use, which is always stored first, so no new one is taken for old.
    """
    layout = store.layout
    worker_jobs = [
        layout._replace(host=name) for name in names_in(f"{layout.root}/hosts") if name.endswith(WORKER_JOB)
    ]
    parents = [glob.escape(layout.own("submissions")), f"{glob.escape(layout.own('pilots'))}/*"]
    parents += (glob.escape(each.own("shifts")) for each in worker_jobs)
    copies = [
        path
        for parent in parents
        for name in (ENVIRONMENT_FILE, ORDERS_FILE)
        for path in glob.glob(f"{parent}/{TOKEN_PREFIX}*/{name}")
    ]
    live = {sent.token for cluster in clusters_in_use(store) for sent in submissions_to(store, cluster)}
    live.update(pilot.token for fleet in all_fleets(layout) for pilot in fleet.pilots)
    for roster in map(read_roster, worker_jobs):
        live.update(shift.token for shift in (roster.on_duty, roster.successor) if shift)
    spent = [path for path in copies if os.path.basename(os.path.dirname(path)) not in live]
    return [*spent, *_environments_of_pilots(store)]


def _environments_of_pilots(store: Store) -> Iterator[str]:
    """Yields pilots' copies of environments that no job has, except one that live pilots still need."""
    for fleet in all_fleets(store.layout):
        folder = f"{fleet_folder(store.layout, fleet.cluster)}/environments"
        for number in map(int, filter(str.isdecimal, names_in(folder))):
            if not load_text(store, number) and not (fleet.pilots and number == fleet.environment):
                yield f"{folder}/{number}"
