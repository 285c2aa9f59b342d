"""Room kept back on the state directory's disk, so that `status`, `kill` and `clean` work when it is full.

Even reading a database in WAL mode needs a few blocks. A command that finds none gives up the reserve, and no
new work is accepted until the reserve can be made again.
"""

import os

from jobfit.formats.layout import Layout
from jobfit.system.files import replace_file

_RESERVE_BYTES = 256 << 10


def keep_reserve(layout: Layout) -> None:
    """Makes the reserve file if it is missing. Raises OSError if there is no room for it."""
    if not os.path.exists(layout.own("reserve")):
        replace_file(layout.own("reserve"), os.urandom(_RESERVE_BYTES))  # zeros would be compressed away


def give_up_reserve(layout: Layout) -> bool:
    """Deletes the reserve file, and returns whether there was one."""
    try:
        os.unlink(layout.own("reserve"))
    except OSError:
        return False
    return True
