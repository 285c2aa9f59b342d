"""How much memory to grant, from the peaks of earlier runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from jobfit.policy.curves import Trend, fit_trend


class Peak(NamedTuple):
    input_bytes: int | None
    memory_bytes: int
    duration_s: float


class PeakModel:
    def __init__(self, peaks: Sequence[Peak]) -> None:
        trend = fit_trend([(peak.input_bytes, peak.memory_bytes) for peak in peaks])
        assert trend
        self._trend: Trend = trend
        self.largest_bytes = max(peak.memory_bytes for peak in peaks)
        self.why = f"the largest of {len(peaks)} runs"

    def predict(self, input_bytes: int | None) -> tuple[float, float]:
        """The typical peak, and the grant."""
        return self._trend.typical(input_bytes), self._trend.upper(input_bytes) * 1.1
