"""Writes shares and hours in words, for `usage`, `backtest` and the report."""

from jobfit.operations.inspect.cost import Hours


def percent(share: float | None, digits: int = 0) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def in_words(hours: Hours, unit: str) -> str:
    parts = [f"{_amount(hours.idle)} in idle pilots"] * bool(hours.idle)
    parts += [f"{_amount(hours.unmeasured)} not measured"] * bool(hours.unmeasured)
    aside = f" ({', '.join(parts)})" if parts else ""
    return f"{_amount(hours.used)} of {_amount(hours.asked)} {unit}{aside}"


def _amount(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else "<0.001" if 0 < hours < 0.001 else f"{hours:.2g}"
