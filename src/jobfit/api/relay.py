"""Passes on what calls print, as a pool's workers do by sharing their caller's terminal."""

import contextlib
import sys

from jobfit.command.pickled.maker import OWN_WORDS
from jobfit.formats.records import STDERR, STDOUT
from jobfit.system.nfs import fresh

_PAST_ITS_END = 1 << 40


class Relay:
    """Prints each part of the jobs' logs once."""

    def __init__(self) -> None:
        self._shown_bytes: dict[str, int] = {}

    def show(self, record: str, has_ended: bool) -> None:
        """Prints what is new in an attempt's logs. While it runs, that is whole lines only."""
        for path, stream in ((record + STDOUT, sys.stdout), (record + STDERR, sys.stderr)):
            start = self._shown_bytes.pop(path, 0)
            try:
                with open(fresh(path), "rb") as file:
                    file.seek(start)
                    data, own_words, _ = file.read().partition(OWN_WORDS.encode())
            except OSError:  # A call that prints nothing has no log.
                continue
            if not (has_ended or own_words):
                data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
            if not has_ended:
                self._shown_bytes[path] = _PAST_ITS_END if own_words else start + len(data)
            if data and stream:
                with contextlib.suppress(OSError, ValueError):  # The value counts, though nobody reads on.
                    stream.write(data.decode(errors="replace"))
                    stream.flush()
