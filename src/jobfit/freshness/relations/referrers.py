"""Knows which of a workspace's files a result elsewhere is a symbolic link to, since those must stay."""

import contextlib
import os
import zlib
from collections.abc import Collection, Iterable, Iterator

from jobfit.freshness.journal import enclosing_workspace, recall_journal
from jobfit.model.plan import FOLDER
from jobfit.system.files import names_in

_MOST_HOPS = 40


def announce_links(workspace: str, links: Iterable[str]) -> None:
    """Notes this workspace in each one that its symbolic links lead into, if that has `temp` files."""
    folders = {os.path.dirname(hop) for link in links for hop in _hops(os.path.join(workspace, link))}
    for other in filter(None, set(map(enclosing_workspace, folders)) - {workspace}):
        if any(entry.temp for entry in recall_journal(other).steps):
            way = os.path.relpath(workspace, other)
            with contextlib.suppress(OSError):
                os.makedirs(folder := os.path.join(other, FOLDER, "referrers"), exist_ok=True)
                with open(f"{folder}/{zlib.crc32(os.fsencode(way)):08x}", "wb") as file:
                    file.write(os.fsencode(way))


def referred_to(workspace: str, leaving: Collection[str]) -> set[str]:
    """Returns what links lead to in this workspace. Those of its own that are `leaving` do not count."""
    folder, referrers = os.path.join(workspace, FOLDER, "referrers"), [workspace]
    for name in names_in(folder):
        with open(f"{folder}/{name}", "rb") as file:
            referrers.append(os.path.normpath(os.path.join(workspace, os.fsdecode(file.read()))))
    links = (
        os.path.join(referrer, link)
        for referrer in referrers
        for entry in recall_journal(referrer).steps
        for link in entry.links
        if referrer != workspace or link not in leaving
    )
    return {os.path.relpath(hop, workspace) for link in links for hop in _hops(link)}


def _hops(path: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for _ in range(_MOST_HOPS):
            folder, name = os.path.split(os.path.join(os.path.dirname(path), os.readlink(path)).rstrip("/"))
            yield (path := os.path.normpath(os.path.join(os.path.realpath(folder), name)))
