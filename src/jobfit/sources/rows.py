"""What a sheet and a BioQueue job list have in common: a row for each job."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from jobfit.model.plan import EMPTY
from jobfit.sources.listfile import ListFile


class Row(NamedTuple):
    number: int
    name: str
    values: dict[str, str]
    inputs: str = ""
    """A job list's input files, written `a.fq;b.fq`."""


class RowSource(NamedTuple):
    """Gives a sheet's or job list's rows as often as they are asked for."""

    file: ListFile
    size: int
    read: Callable[[], Iterable[Row]]
    columns: tuple[str, ...] = ()
    named: bool = False
    """Whether a column names the jobs. Two rows of one name are then a mistake, even with no workspace."""
    after: Mapping[str, Set[int]] = EMPTY
    """The jobs that {History:} names, by column. A job list's inputs have the empty key."""
    notices: tuple[str, ...] = ()


def given_rows(rows: Sequence[Row], origin: str) -> RowSource:
    """Wraps rows that a program gave, which were read from no file."""
    columns = tuple({key: None for row in rows for key in row.values})
    return RowSource(ListFile("the calls", (), origin), len(rows), lambda: rows, columns)
