"""Guesses whether a cluster's nodes can see a path. Only a guess: a head node may export its own disk."""

import os
from collections.abc import Mapping

from jobfit.settings.clusters import ClusterSettings
from jobfit.system.mounts import LOCAL_FILE_SYSTEMS, MOUNT_TABLE, file_system_type

_SYSTEM_PROGRAMS = ("/usr/bin", "/bin")  # nodes have their own copy


def storage_warning(
    settings: ClusterSettings, paths: Mapping[str, str], mount_table: str = MOUNT_TABLE
) -> str | None:
    """Returns a warning if a path is on this host's own disk. `paths` maps a purpose to a path."""
    shared = [*map(os.path.realpath, settings.shared_paths), *_SYSTEM_PROGRAMS]
    doubtful = []
    for purpose, path in paths.items():
        # The folder, not the file: a virtual environment's Python is a link to the system's.
        real = os.path.realpath(os.path.dirname(path) if os.path.isfile(path) else path)
        is_vouched_for = any(os.path.commonpath([real, folder]) == folder for folder in shared)
        if not is_vouched_for and file_system_type(real, mount_table) in LOCAL_FILE_SYSTEMS:
            doubtful.append(f"{purpose} ({path})")
    if not doubtful:
        return None
    return (
        f"the nodes of {settings.name} probably can't see this host's own disk, which holds "
        f"{' and '.join(doubtful)}. If they can, list it in shared_paths under [clusters.{settings.name}]."
    )
