"""The value of `--at`."""

import re
from datetime import date, datetime, time, timedelta

from jobfit.model.errors import InputError
from jobfit.model.units import parse_duration

_LATE_S = 60  # a script that names this very minute is not mistaken
_MOMENT = r"""(?: (?P<day> [0-9]{4}-[0-9]{2}-[0-9]{2} | today | tomorrow ) (?: \s+ | t | $ ) )?
    (?: (?P<hour> [0-9]{1,2} ) (?P<rest> (?: :[0-9]{2} ){1,2} )
        \s* (?P<zone> z | [+-][0-9]{2} :? [0-9]{2} )? )?"""


def parse_start_time(text: str, now: float) -> float:
    """Returns Unix seconds. A time of day alone is the next such time; one with no zone is local."""
    plain = text.strip().lower()
    if re.fullmatch(r"\+.*|[0-9.]+\s*(?:[dhms].*)?", plain):
        return now + parse_duration(plain.removeprefix("+"))
    match = re.fullmatch(_MOMENT, plain, re.VERBOSE)
    if not plain or not match:
        raise InputError(
            f"{text!r} is not a start time. Write it like 18:00, 'tomorrow 8:00', '2030-01-31 08:00' or +2h."
        )
    try:
        start_at = _moment(match, now)
    except (ValueError, OverflowError) as error:
        raise InputError(f"there is no time {text.strip()!r}: {error}.") from None
    if start_at < now - _LATE_S:
        raise InputError(f"{text.strip()} has passed. To start now, leave the option out.")
    return start_at


def _moment(match: re.Match[str], now: float) -> float:
    zone = re.sub(r"(?<=[+-]..)(?!:)", ":", (match["zone"] or "").replace("z", "+00:00"))
    clock = time.fromisoformat(f"{match['hour']:0>2}{match['rest']}{zone}") if match["hour"] else time()
    today = datetime.fromtimestamp(now, clock.tzinfo).date()
    days = {"today": today, "tomorrow": today + timedelta(days=1)}
    if match["day"]:
        return datetime.combine(days.get(match["day"]) or date.fromisoformat(match["day"]), clock).timestamp()
    first, second = (datetime.combine(day, clock).timestamp() for day in days.values())
    return first if first >= now - _LATE_S else second
