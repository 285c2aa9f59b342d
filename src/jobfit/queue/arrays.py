"""What was handed to a scheduler, from before the call until its last task has left the scheduler's queue."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from jobfit.formats.codec import decode, encode, from_json, to_json
from jobfit.formats.layout import Layout
from jobfit.model.departures import Departure
from jobfit.queue.db.store import Store

SendState = Literal["unsent", "unsure", "accepted"]
"""`unsure` is stored before each call of the submit program. Only older formats hold `unsent` arrays."""


class Sent(NamedTuple):
    token: str
    cluster: str
    environment: int
    size: Mapping[str, Any]
    attempts: Sequence[Sequence[int]]
    """The job and serial of each task."""
    delivery: SendState = "unsure"
    departures: Mapping[int, Departure] = MappingProxyType({})
    """By position."""

    @property
    def label(self) -> str:
        """It is stored with the size."""
        return str(self.size.get("label", ""))


_COLUMNS = ["standing" if name == "delivery" else name for name in Sent._fields]
_JSON_COLUMNS = ("size", "attempts", "departures")


def submission_folder(layout: Layout, token: str) -> str:
    return layout.own(f"submissions/{token}")


def save_submission(store: Store, sent: Sent) -> None:
    row = {**sent._asdict(), **{name: to_json(encode(getattr(sent, name))) for name in _JSON_COLUMNS}}
    store.insert("submissions", dict(zip(_COLUMNS, row.values(), strict=True)), "REPLACE")


def forget_submission(store: Store, token: str) -> None:
    store.execute("DELETE FROM submissions WHERE token = ?", (token,))


def clusters_in_use(store: Store) -> set[str]:
    return {row[0] for row in store.execute("SELECT DISTINCT cluster FROM submissions")}


def submissions_to(store: Store, cluster: str) -> list[Sent]:
    rows = store.execute(f"SELECT {', '.join(_COLUMNS)} FROM submissions WHERE cluster = ?", (cluster,))
    named = (dict(zip(Sent._fields, row, strict=True)) for row in rows)
    return [decode(Sent, row | {name: from_json(row[name]) for name in _JSON_COLUMNS}) for row in named]


def jobs_to_kill(store: Store, cluster: str) -> set[int]:
    query = (
        "SELECT job FROM attempts INDEXED BY attempts_open CROSS JOIN jobs ON jobs.id = job"
        " WHERE outcome IS NULL AND cluster = ? AND kill_requested"
    )
    return {row[0] for row in store.execute(query, (cluster,))}
