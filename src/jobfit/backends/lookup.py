"""Finds the back end for a cluster, a step or an attempt."""

import contextlib
from collections.abc import Sequence

from jobfit.backends.interface import Backend
from jobfit.backends.local.backend import LocalBackend
from jobfit.model.errors import UnavailableError
from jobfit.model.plan import LOCAL, Plan, Step
from jobfit.model.states import BackendName
from jobfit.queue.attempts import Attempt, open_attempts
from jobfit.queue.db.store import Store
from jobfit.settings.config import Config

Place = tuple[BackendName, str]
"""A back end and a cluster. Open attempts keep theirs when the cluster's configuration changes."""

THIS_MACHINE: Place = ("local", LOCAL)


def place_for(config: Config, cluster: str) -> Place:
    """Returns where new attempts go. A cluster that is not configured is an error only once it is used."""
    if cluster == LOCAL:
        return THIS_MACHINE
    return "pilots" if cluster in config.clusters and config.clusters[cluster].pilots else "batch", cluster


def place_of_step(config: Config, cluster: str, step: Step) -> Place:
    """Returns where a step goes. One with its own directives bypasses the cluster's pilots."""
    return ("batch", cluster) if cluster != LOCAL and step.need.wants_own_job else place_for(config, cluster)


def places_of(cluster: str) -> list[Place]:
    """Returns every place to which a cluster's steps may go. A machine that is lent gets the first choice."""
    return [THIS_MACHINE] if cluster == LOCAL else [("pilots", cluster), ("batch", cluster)]


def backend_at(store: Store, config: Config, place: Place) -> Backend:
    name, cluster = place
    if name == "local":
        return LocalBackend(store, config, cluster)
    from jobfit.backends.batch.backend import BatchBackend
    from jobfit.backends.pilots.backend import PilotBackend

    return (PilotBackend if name == "pilots" else BatchBackend)(store, config, cluster)


def backend_for(store: Store, config: Config, cluster: str) -> Backend:
    return backend_at(store, config, place_for(config, cluster))


def backend_of(store: Store, config: Config, attempt: Attempt) -> Backend:
    return backend_at(store, config, (attempt.backend, attempt.cluster))


def check_steps(store: Store, config: Config, cluster: str, steps: Sequence[Step], plan: Plan) -> None:
    """Raises InputError if there is no such cluster, or if a step can never start where it would go."""
    for name in dict.fromkeys((LOCAL, cluster, *(step.cluster_in(cluster) for step in steps))):
        places: dict[Place, list[Step]] = {place_for(config, name): []}
        for step in steps:
            if step.cluster_in(cluster) == name:
                places.setdefault(place_of_step(config, name, step), []).append(step)
        for place, own in places.items():
            backend_at(store, config, place).check(own, plan)


def check_sites(store: Store, config: Config, cluster: str, plans: Sequence[Plan]) -> list[str]:
    """Raises InputError if a cluster that the steps go to cannot be used from here. Returns warnings."""
    names = dict.fromkeys(step.cluster_in(cluster) for plan in plans for step in plan.steps)
    return [warning for name in names for warning in backend_for(store, config, name).check_site(plans[0])]


def open_attempts_by_place(store: Store) -> dict[Place, list[Attempt]]:
    """Groups the open attempts. This machine is always listed, since a power cut can leave it work."""
    places: dict[Place, list[Attempt]] = {THIS_MACHINE: []}
    for attempt in open_attempts(store):
        places.setdefault((attempt.backend, attempt.cluster), []).append(attempt)
    return places


def places_in_use(store: Store) -> list[Place]:
    """Returns the places that have open attempts, arrays or pilots."""
    from jobfit.formats.fleets import all_fleets
    from jobfit.queue.arrays import clusters_in_use

    places = [*open_attempts_by_place(store)]
    places += [("batch", cluster) for cluster in clusters_in_use(store)]
    with contextlib.suppress(UnavailableError):  # `status` shows it, and local steps need not suffer.
        places += [("pilots", f.cluster) for f in all_fleets(store.layout) if f.pilots and f.environment]
    return list(dict.fromkeys(places))
