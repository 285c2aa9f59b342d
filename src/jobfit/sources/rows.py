"""What a sheet and a BioQueue job list have in common: a row for each job."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from jobfit.model.plan import EMPTY


class Row(NamedTuple):
    number: int
    name: str
    values: dict[str, str]
    inputs: str = ""
    """In BioQueue's form: `a.fq;b.fq`."""


class Rows(NamedTuple):
    source: str
    size: int
    read: Callable[[], Iterable[Row]]
    folder: str
    """Where relative paths start."""
    columns: tuple[str, ...] = ()
    named: bool = False
    """The rows say what they are called, so two of one name are a mistake even with no workspace."""
    after: Mapping[str, Set[int]] = EMPTY
    """The jobs that {History:} names, by column. A job list's inputs have the empty key."""
    notices: tuple[str, ...] = ()
