"""The folders that keep what later attempts have superseded, until the user removes it."""

import os
import time
from collections.abc import Collection, Iterable

from jobfit.freshness.listing import Listing
from jobfit.model.plan import FOLDER


def aside_folder(root: str) -> str:
    """Returns the folder that keeps the superseded files of a workspace or of an OUT."""
    return os.path.join(root, FOLDER, "aside")


def move_aside(
    workspace: str, folder: str, stale: Iterable[str], temp: Collection[str], listing: Listing
) -> None:
    """Moves the stale files into a new numbered folder. Those that are `temp` files are deleted instead."""
    os.makedirs(folder, exist_ok=True)
    number = max((int(name) for name in os.listdir(folder) if name.isdecimal()), default=0) + 1
    for path in sorted(stale, reverse=True):  # A folder comes after what is in it.
        source = os.path.join(workspace, path)
        if not listing[path]:
            if not os.listdir(source):
                os.rmdir(source)
        elif path in temp and (os.path.islink(source) or not os.path.isdir(source)):
            os.unlink(source)
        else:
            target = os.path.join(folder, str(number), path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(source, target)


def move_old_jobs_aside(workspace: str, folder: str) -> None:
    """Moves aside the workspaces in this one, left from when its stage had a job for each row."""
    for name in os.listdir(workspace):
        if os.path.isdir(os.path.join(workspace, name, FOLDER)):
            os.makedirs(target := os.path.join(folder, "jobs", str(time.time_ns())))
            os.rename(os.path.join(workspace, name), os.path.join(target, name))


def place_of_row(out: str, workspace: str) -> str:
    """Returns where a workspace is kept while no submission has its row."""
    return os.path.join(aside_folder(out), ".rows", os.path.relpath(workspace, out))


def set_row_aside(out: str, workspace: str) -> None:
    if os.path.lexists(target := place_of_row(out, workspace)):
        os.rename(target, f"{target}.{time.time_ns()}")
    os.makedirs(os.path.dirname(target), exist_ok=True)
    os.rename(workspace, target)
