"""Finds the limits that a scheduler does not tell, such as a QOS's, from its refusals of learned sizes.

A time or a memory that jobfit chose, and that is refused as too large, is asked for again one round value
lower. The value is remembered as a ceiling on what is learned. What a user gave is never cut.
"""

import re
import time

from jobfit.formats.layout import Layout
from jobfit.model.plan import Need
from jobfit.model.units import GIB
from jobfit.schedulers.arrays import Size
from jobfit.schedulers.site import Cut, Site, known_site, store_site
from jobfit.settings.clusters import ClusterSettings

_LASTS_S = 7 * 86400.0
_ABOUT_TIME = r"MaxWall|PartitionTimeLimit|time limit is invalid|walltime|RUNLIMIT|server resource limits"
_ABOUT_MEMORY = r"MaxMem|Memory specification can ?not be satisfied|MEMLIMIT"
_ROUND_TIMES_S = (
    *(60.0 * minutes for minutes in (5, 10, 15, 20, 30, 45)),
    *(3600.0 * hours for hours in (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 18, 20, 24, 30, 36)),
    *(86400.0 * days for days in (2, 3, 4, 5, 6, 7, 10, 14, 21, 28)),
)
_ROUND_SIZES = tuple(GIB * eighths * 2**power // 8 for power in range(14) for eighths in range(8, 16))


def cut_for(site: Site, size: Size) -> Cut:
    cut = site.cuts.get(_route(size))
    return cut if cut and abs(time.time() - cut.at) < _LASTS_S else Cut()


def cut_lower(layout: Layout, settings: ClusterSettings, need: Need, size: Size, words: str) -> bool:
    """Takes the words of a refusal, and returns whether the step will now ask for less."""
    site = known_site(layout, settings)
    cut = known = cut_for(site, size)
    if re.search(_ABOUT_TIME, words) and (need.time_s is None or need.checkpoint):
        lower = _below(size.time_s, cut.time_s, _ROUND_TIMES_S, settings.time_s)
        cut = cut._replace(time_s=lower)
    elif re.search(_ABOUT_MEMORY, words) and need.mem is None:
        lower = _below(size.memory_bytes, cut.memory_bytes, _ROUND_SIZES, settings.memory_bytes)
        cut = cut._replace(memory_bytes=int(lower) if lower else None)
    else:
        return False
    # With nothing lower to try, the size was not the cause, and the ceiling is forgotten.
    cuts = {**site.cuts, _route(size): cut._replace(at=time.time())}
    return (cut == known or store_site(layout, settings, site._replace(cuts=cuts))) and bool(lower)


def _below(
    refused: float | None, ceiling: float | None, values: tuple[float, ...], usual: float | None
) -> float | None:
    """Returns the next value to try. It goes no lower than the cluster's usual request."""
    if ceiling and refused and ceiling < refused:
        return ceiling
    least = usual or values[0]
    return max((each for each in (least, *values) if least <= each < (refused or 0)), default=None)


def _route(size: Size) -> str:
    return "\n".join((size.queue or "", size.account or "", "gpu" * bool(size.gpus), *size.directives))
