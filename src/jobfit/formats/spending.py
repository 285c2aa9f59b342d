"""What each pilot has held, and how much of that no step was granted. The pilot itself writes it."""

import glob
from collections.abc import Iterator
from typing import NamedTuple

from jobfit.formats.codec import Format
from jobfit.formats.fleets import fleet_folder
from jobfit.formats.layout import Layout
from jobfit.system.files import names_in, replace_file


class Spending(NamedTuple):
    began_at: float
    until: float
    idle_core_s: float = 0.0
    idle_byte_s: float = 0.0


_SPENDING = Format("pilot's spending", Spending)


def write_spending(fleet: str, pilot: str, spending: Spending) -> None:
    replace_file(f"{fleet}/spent/pilot-{pilot}", _SPENDING.dumps(spending).encode())


def spending_on(layout: Layout, cluster: str) -> Iterator[Spending]:
    """Yields what each of a cluster's pilots has spent, on every host."""
    for host in names_in(f"{layout.root}/hosts"):
        folder = f"{fleet_folder(layout._replace(host=host), cluster)}/spent"
        for name in (name for name in names_in(folder) if not name.endswith(".draft")):
            if spending := _SPENDING.read_or_none(f"{folder}/{name}"):
                yield spending


def spending_folders(layout: Layout) -> list[str]:
    return glob.glob(f"{glob.escape(layout.root)}/hosts/*/pilots/*/spent")
