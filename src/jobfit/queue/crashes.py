"""The note that a worker leaves when it crashes, from which commands tell the user why nothing starts.

It is a file, since the database may be what the worker could not use.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jobfit.formats.codec import Format
from jobfit.formats.layout import Layout
from jobfit.model.errors import JobfitError, UnavailableError
from jobfit.model.secrets import mask
from jobfit.model.text import as_unicode
from jobfit.queue.db.store import Damaged
from jobfit.system.files import remove_file, replace_file

_FILE = "worker.crash"
_LONGEST_ERROR = 300
_MOST_CRASHES_AWAITED = 3


class Crashes(NamedTuple):
    times: int = 0
    """How many workers in a row have crashed."""
    error: str = ""
    """The error that ended the last of them."""

    def describe(self, layout: Layout) -> str:
        how = "has crashed" if self.times == 1 else f"keeps crashing, {self.times} times in a row"
        return as_unicode(f"the worker {how} ({self.error}). See {layout.own('worker.log')}")


_CRASHES = Format("note of a crash", Crashes)


def read_crashes(layout: Layout) -> Crashes:
    return _CRASHES.read_or_none(layout.own(_FILE)) or Crashes()


def forget_crashes(layout: Layout) -> None:
    with contextlib.suppress(OSError):
        remove_file(layout.own(_FILE))


@contextlib.contextmanager
def noting_crashes(layout: Layout) -> Iterator[None]:
    """Records an error that leaves the block as a crash of the worker. A clean exit clears the record."""
    try:
        yield
    except Damaged:
        raise  # Every command finds that out for itself, and the folder may be another queue's by now.
    except Exception as error:
        crashes = Crashes(read_crashes(layout).times + 1, describe_error(error))
        with contextlib.suppress(OSError):
            replace_file(layout.own(_FILE), _CRASHES.dumps(crashes).encode())
        raise
    forget_crashes(layout)


def describe_error(error: BaseException, secrets: Iterable[str] = ()) -> str:
    text = str(error) if isinstance(error, JobfitError) else f"{type(error).__name__}: {error}"
    return as_unicode(" ".join(mask(text, secrets).split())[:_LONGEST_ERROR].rstrip(".: "))


class CrashWatch:
    """Keeps a command from waiting for ever on workers that crash."""

    def __init__(self, layout: Layout, tell: Callable[[str], None] = lambda _: None) -> None:
        self._layout, self._tell = layout, tell
        self._earlier = read_crashes(layout).times
        self._has_told = False

    def check(self) -> None:
        """Reports a crash once, and raises UnavailableError after a few. Call it when no worker runs."""
        crashes = read_crashes(self._layout)
        self._earlier = min(self._earlier, crashes.times)
        if crashes.times - self._earlier >= _MOST_CRASHES_AWAITED:
            raise UnavailableError(f"{crashes.describe(self._layout)}. The jobs stay in the queue.")
        if crashes.times and not self._has_told:
            self._has_told = True
            self._tell(crashes.describe(self._layout))
