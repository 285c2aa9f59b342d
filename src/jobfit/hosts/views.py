"""A host's view: the files, under hosts/NAME/view, in which it publishes its log of changes.

The file BIRTH.AFTER.LAST holds what changed after change AFTER, as of change LAST, a page to a line. It
appears whole under a new name and never changes, and readers find it by listing the folder, so no cache of
names or sizes can mislead them. A new file replaces those before it that are not much larger. That keeps
the files few, and rewrites a long queue only after a good part of it has changed.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from jobfit.formats.codec import Format, from_json, to_json
from jobfit.formats.layout import Layout
from jobfit.queue.copies import Page
from jobfit.system.files import names_in, remove_file

_DRAFT = "draft"
_PAGE = Format("view", Page, version=2)
_JOB_COLUMNS_IN_1 = (
    "id batch plan state serial owner tenure name spec outputs priority lane step held ended_at in_flight"
    " kill_requested retries_used restarts_used miss_bytes reason detail replaced_by"
)
_ATTEMPT_COLUMNS_IN_1 = (
    "job serial step cluster kind command input_bytes millicpus memory_bytes disk_bytes gpu_ids why"
    " expected_s products host cluster_id started_at outcome reason detail ended_at duration_s exit_code"
    " signal used_cpus used_memory_bytes used_disk_bytes used_virtual_bytes"
)


class Segment(NamedTuple):
    birth: str
    after: int
    last: int

    @property
    def name(self) -> str:
        return f"{self.birth}.{self.after}.{self.last}"

    @property
    def span(self) -> int:
        return self.last - self.after


def other_hosts(layout: Layout) -> list[str]:
    return sorted(name for name in names_in(f"{layout.root}/hosts") if name != layout.host)


def segments_of(layout: Layout, host: str) -> list[Segment]:
    parts = (name.split(".") for name in names_in(_folder(layout, host)))
    return [
        Segment(part[0], int(part[1]), int(part[2]))
        for part in parts
        if len(part) == 3 and part[1].isdecimal() and part[2].isdecimal()
    ]


def chain(segments: Iterable[Segment], birth: str, seen: int) -> list[Segment]:
    """Returns the fewest files that hold every change after `seen`, in order."""
    mine, found = [segment for segment in segments if segment.birth == birth], []
    while onward := [segment for segment in mine if segment.after <= seen < segment.last]:
        found.append(max(onward, key=lambda segment: segment.last))
        seen = found[-1].last
    return found


def read_pages(layout: Layout, host: str, segment: Segment, seen: int) -> Iterator[Page]:
    """Yields the file's pages that hold a change after `seen`. Raises ValueError if it is damaged."""
    number = None
    with open(f"{_folder(layout, host)}/{segment.name}", "rb") as file:
        for line in file:
            label, _, page = line.partition(b" ")
            if (number := int(label)) > seen:
                yield _PAGE.from_fields(_upgraded(from_json(page)), "it")
    if number != segment.last:
        raise ValueError("it is cut short")


def _upgraded(page: Any) -> Any:
    """Converts a page of version 1, which may be all that is left of a login node that is gone."""
    if not isinstance(page, dict) or page.get("version", 1) != 1:
        return page
    return {
        **page,
        "job_columns": _JOB_COLUMNS_IN_1,
        "attempt_columns": f"{_ATTEMPT_COLUMNS_IN_1} backend",
        "attempts": [[*row, "local" if row[3] == "local" else "batch"] for row in page["attempts"]],
        "plans": {key: to_json(plan) for key, plan in page["plans"].items()},
        "environments": {key: to_json(each) for key, each in page["environments"].items()},
    }


def last_published(layout: Layout, birth: str) -> int:
    published = chain(segments_of(layout, layout.host), birth, 0)
    return published[-1].last if published else 0


def publish_view(
    layout: Layout,
    birth: str,
    last: int,
    pages_after: Callable[[int], Iterable[tuple[int, Page]]],
    is_whole: bool = False,
) -> None:
    """Writes the changes up to `last` into a new file of the view. Call it with the database locked.

    With `is_whole`, the new file replaces all others. Each page comes with the number of its last change.
    """
    present = segments_of(layout, layout.host)
    kept = chain(present, birth, 0)
    new = Segment(birth, kept[-1].last if kept else 0, last)
    if new.span <= 0:
        return
    while kept and (is_whole or kept[-1].span <= 2 * new.span):
        new = new._replace(after=kept.pop().after)
    folder = _folder(layout, layout.host)
    os.makedirs(folder, 0o700, exist_ok=True)
    _write(f"{folder}/{_DRAFT}", pages_after(new.after))
    os.rename(f"{folder}/{_DRAFT}", f"{folder}/{new.name}")
    for segment in set(present) - {*kept, new}:
        remove_file(f"{folder}/{segment.name}")


def _write(path: str, pages: Iterable[tuple[int, Page]]) -> None:
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.writelines(f"{number} {_PAGE.dumps(page)}\n" for number, page in pages)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(path)
        raise


def _folder(layout: Layout, host: str) -> str:
    return f"{layout.root}/hosts/{host}/view"
