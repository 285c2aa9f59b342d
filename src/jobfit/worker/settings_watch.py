"""Keeps a running worker's settings up to date with the configuration file and the `worker` command."""

import logging
import os

from jobfit.model.errors import InputError
from jobfit.queue.worker_lock import Instructions
from jobfit.settings.config import Config, load_config
from jobfit.settings.pool import Pool, find_pool
from jobfit.system.caller import this_process
from jobfit.system.nfs import fresh

log = logging.getLogger(__name__)


class SettingsWatch:
    def __init__(self, instructions: Instructions) -> None:
        self.config: Config = load_config(this_process())
        self._stamp = self._read_stamp()
        self._instructions = instructions
        self._found_gpus: tuple[str, ...] | None = None
        self.pool = self._find_pool()

    def update(self, instructions: Instructions) -> bool:
        """Reloads the settings if they changed, and says so. A faulty file leaves the last good ones."""
        stamp = self._read_stamp()
        if (stamp, instructions) == (self._stamp, self._instructions):
            return False
        self._stamp, self._instructions = stamp, instructions
        try:
            self.config = load_config(this_process())
        except InputError as error:
            log.warning("keeping the earlier settings: %s", error)
        self.pool = self._find_pool()
        return True

    def _find_pool(self) -> Pool:
        settings = self._instructions.over(self.config.pool)
        pool = find_pool(
            settings if settings.gpu_ids is not None else settings._replace(gpu_ids=self._found_gpus)
        )
        if settings.gpu_ids is None:
            self._found_gpus = tuple(pool.gpu_ids)
        return pool

    def _read_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(fresh(self.config.path))
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino
