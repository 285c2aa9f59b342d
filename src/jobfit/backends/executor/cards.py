"""Chooses GPUs for a step: whole ones, or a share of one."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from jobfit.backends.executor.ledger import Ledger
from jobfit.system.cards import busy_cards, choosing_variables, granted_gpus
from jobfit.system.threads import ThreadedCall

_READING_LASTS_S = 3.0
_ROUNDING = 1e-6


class Cards:
    def __init__(self, ledger: Ledger, is_allocation: bool) -> None:
        self._ledger, self._is_allocation = ledger, is_allocation
        self._reading: ThreadedCall[set[str]] | None = None
        self._read_at: float | None = None

    def pick(self, count: int, share: float = 0, among: Sequence[str] | None = None) -> list[str]:
        """Returns the ids of up to `count` free GPUs.

        A share goes to the fullest card with room, so that whole ones stay free.
        """
        if not count:
            return []
        held = defaultdict[str, float](float)
        for slot in self._ledger.slots:
            for gpu in slot.gpu_ids:
                held[gpu] += slot.card_share or 1
        ids = [gpu for gpu in self._ledger.pool.gpu_ids if among is None or gpu in among]
        busy = self._busy(ids) if self._ledger.pool.avoid_busy_gpus and not self._is_allocation else ()
        free = (g for g in ids if held[g] + (share or 1) <= 1 + _ROUNDING and (held[g] or g not in busy))
        return sorted(free, key=lambda gpu: -held[gpu])[:count]

    def variables(self, ids: Sequence[str], are_submitters: bool = False) -> dict[str, str]:
        """Returns the variables that show a step its GPUs. `are_submitters`: the submitter's
        CUDA_VISIBLE_DEVICES named them.
        """
        # In an allocation a step that gets no card would otherwise see all of them.
        if not (ids or (self._is_allocation and self._ledger.pool.gpu_ids)):
            return {}
        chosen = dict.fromkeys(choosing_variables(os.environ), ",".join(ids))
        if self._is_allocation or are_submitters or granted_gpus(os.environ) is not None:
            return chosen
        # nvidia-smi numbers the cards by their place on the bus; CUDA's default is fastest first.
        return {**chosen, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    def _busy(self, ids: Collection[str]) -> Collection[str]:
        """Returns the GPUs that others use. Until nvidia-smi has answered a thread, all count as busy."""
        now = time.monotonic()
        if not self._reading or now - (self._read_at or now) > _READING_LASTS_S:
            self._reading, self._read_at = ThreadedCall(busy_cards), None
            self._reading.wait(0.05)
        if not self._reading.is_done:
            return ids
        self._read_at = self._read_at or now
        return self._reading.result()
