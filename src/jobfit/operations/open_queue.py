"""Opens a queue on behalf of one caller."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property

from jobfit.hosts.opening import open_store
from jobfit.queue.db.store import Store
from jobfit.settings.config import Config, load_config
from jobfit.system.caller import Caller


class OpenQueue(ExitStack):
    """A caller's configuration and database, each loaded on first use. Leaving the `with` closes them.

    Without `create`, a state directory that is not there yet reads as empty, and stays absent. Operations
    print nothing, and pass their notices to `tell`.
    """

    def __init__(self, caller: Caller, tell: Callable[[str], None], create: bool = True) -> None:
        super().__init__()
        self.caller = caller
        self.tell = tell
        self.opened_at = time.time()
        self._create = create

    @cached_property
    def config(self) -> Config:
        return load_config(self.caller)

    @cached_property
    def store(self) -> Store:
        """The database. The command line and the API only hand it to operations."""
        return self.enter_context(open_store(self.caller, self._create))
