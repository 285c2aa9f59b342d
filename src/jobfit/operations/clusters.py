"""What is checked before steps are queued for a cluster."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from jobfit.formats.layout import Layout
from jobfit.model.errors import InputError
from jobfit.model.plan import Plan, Step
from jobfit.schedulers.arrays import JobArray, Size, new_token
from jobfit.schedulers.checks import cannot_hold, check_folder, check_program
from jobfit.schedulers.storage import storage_warning
from jobfit.settings.clusters import ClusterSettings
from jobfit.settings.config import Config
from jobfit.system.caller import this_process


def check_cluster(config: Config, cluster: str, steps: Sequence[Step], plan: Plan) -> None:
    """Refuse a step that could never start there. `steps` are those that go to the cluster."""
    settings = config.cluster(cluster)
    if settings.pilots:
        from jobfit.policy.placement import why_no_partition
        from jobfit.settings.pilots import read_pilots

        for step in steps:
            if problem := why_no_partition(step.need, read_pilots(settings).partitions):
                raise InputError(
                    f"step {step.name!r} can never start on {cluster}: {problem}. "
                    f"Change its needs or [[clusters.{cluster}.pilots]], or use another --cluster."
                )
    for step in steps:
        too_large = None if settings.pilots else cannot_hold(settings, step.need)
        if problem := too_large or _lacks_resource(config, step):
            what = f"step {step.name!r}" if plan.out else "this job"
            raise InputError(f"{what} can never start: {problem}. Ask for less, or change {config.path}.")


def check_site(layout: Layout, settings: ClusterSettings, plan: Plan) -> list[str]:
    """Refuse a cluster that can't be used from here, and return warnings."""
    check_folder(settings, layout.root)
    if settings.template:
        from jobfit.schedulers.submit_file import render_submit_files

        size = Size(settings.cpus or 1, settings.memory_bytes, settings.time_s)
        render_submit_files(settings, JobArray(new_token(), layout.root, size, (sys.executable,)))
    check_program(settings, this_process())
    paths = {"the workspaces" if plan.out else "the working directory": plan.out or plan.cwd}
    paths["the state directory"] = layout.root
    if not settings.python:
        paths["jobfit's Python"] = sys.executable
    return list(filter(None, [storage_warning(settings, paths)]))


def _lacks_resource(config: Config, step: Step) -> str | None:
    for name, count in step.need.resources.items():
        if count > (most := config.pool.resources.get(name, 0)):
            return f"it needs {count} of the resource {name!r} and the pool has {most}"
    return None
