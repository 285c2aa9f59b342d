"""Fits a cluster's pilots to the nodes and the limits that its scheduler has told of."""

from collections.abc import Mapping

from jobfit.formats.layout import Layout
from jobfit.schedulers.site import as_it_applies, known_site, limits_of
from jobfit.settings.clusters import ClusterSettings
from jobfit.settings.pilots import PilotSettings, read_pilots
from jobfit.settings.queues import SchedulerQueue


def pilots_at_site(layout: Layout, cluster: ClusterSettings, environment: Mapping[str, str]) -> PilotSettings:
    site = known_site(layout, cluster)

    def limits(settings: ClusterSettings) -> SchedulerQueue:
        # A partition's own keys may go beyond the cluster's ceilings, which are for single steps.
        unbounded = settings._replace(max_cpus=None, max_memory_bytes=None, max_time_s=None)
        return limits_of(as_it_applies(site, settings, environment), unbounded, None)

    return read_pilots(cluster, limits)
