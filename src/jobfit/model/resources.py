"""Amounts of a machine: a pool, a grant, and what an attempt used."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from jobfit.model.plan import EMPTY


class Resources(NamedTuple):
    """Integers only, so that what is handed out and given back always adds up."""

    millicpus: int = 0
    memory_bytes: int = 0
    disk_bytes: int = 0
    gpus: int = 0
    named: Mapping[str, int] = EMPTY


class Usage(NamedTuple):
    """What a whole process tree used. None was not measured."""

    cpus: float | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    virtual_bytes: int | None = None
