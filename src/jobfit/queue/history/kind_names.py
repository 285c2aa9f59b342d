"""What is known of a kind besides its runs: what people call it, its project, and its relatives."""

from collections.abc import Iterable
from typing import NamedTuple

from jobfit.model.text import as_unicode
from jobfit.queue.db.store import Store


class KindName(NamedTuple):
    kind: str
    label: str
    family: str
    """Kinds whose text differs only a little share this."""
    project: str = ""


def save_names(store: Store, names: Iterable[KindName]) -> None:
    store.execute_many("REPLACE INTO kind_names VALUES (?, ?, ?, ?)", names)


def labels(store: Store) -> dict[str, str]:
    return dict(store.execute("SELECT kind, label FROM kind_names WHERE label != kind"))


def project_of_kind(store: Store, kind: str) -> str | None:
    project: str | None = store.value("SELECT project FROM kind_names WHERE kind = ?", (kind,))
    return project


def family_of(store: Store, kind: str) -> str | None:
    family: str | None = store.value("SELECT family FROM kind_names WHERE kind = ?", (kind,))
    return family


def latest_with_runs(store: Store, family: str | None) -> str | None:
    """Returns the family's newest kind that has runs. It tries only a few, as there may be thousands."""
    latest = "SELECT kind, rowid AS place FROM kind_names WHERE family = ? ORDER BY rowid DESC LIMIT 32"
    query = f"SELECT kind FROM ({latest}) CROSS JOIN kinds USING (kind) ORDER BY place DESC LIMIT 1"
    kind: str | None = store.value(query, (family,))
    return kind


def note_unobserved(store: Store, kind: str, why: str) -> None:
    """Has a kind's steps run unobserved from now on."""
    store.set_meta(f"unobserved {as_unicode(kind)}", why)


def why_unobserved(store: Store, kind: str) -> str | None:
    why: str | None = store.get_meta(f"unobserved {as_unicode(kind)}")
    return why
