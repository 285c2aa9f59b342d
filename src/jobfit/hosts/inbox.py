"""Notes to a host, from another host or from a cluster's node, neither of which may open its database.

A note is a JSON file with a unique name under hosts/NAME/inbox. It appears whole, by rename. Its addressee
acts on it and then discards it, and may die in between, so acting on a note twice must be harmless.
"""

import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from jobfit.formats.codec import Format, TooNew, Undecodable
from jobfit.formats.layout import Layout
from jobfit.system.files import names_in, remove_file, replace_file

SUBMIT = "submit"
"""The subject of a submission from a node."""

_NOTE, _REPLY = ".note", ".reply"


class Note(NamedTuple):
    name: str
    body: Mapping[str, Any]


def post(layout: Layout, host: str, subject: str, body: Mapping[str, Any]) -> str:
    """Leaves a note in a host's inbox, and returns its name."""
    name = f"{subject}-{time.time_ns():020}-{os.urandom(6).hex()}"
    _write(f"{_folder(layout, host)}/{name}{_NOTE}", body)
    return name


def has_notes(layout: Layout, subject: str) -> bool:
    return bool(_names(layout, subject))


def notes(layout: Layout, subject: str) -> list[Note]:
    """Returns this host's readable notes on the subject, oldest first by their senders' clocks."""
    bodies = (
        (name, _read(f"{_folder(layout, layout.host)}/{name}{_NOTE}")) for name in _names(layout, subject)
    )
    return [Note(name, body) for name, body in bodies if body is not None]


def discard(layout: Layout, name: str) -> None:
    remove_file(f"{_folder(layout, layout.host)}/{name}{_NOTE}")


def withdraw(layout: Layout, host: str, name: str) -> None:
    """Removes a note for a sender that gives up. It may have been read all the same."""
    remove_file(f"{_folder(layout, host)}/{name}{_NOTE}")


def reply(layout: Layout, name: str, body: Mapping[str, Any]) -> None:
    _write(f"{_folder(layout, layout.host)}/{name}{_REPLY}", body)


def take_reply(layout: Layout, host: str, name: str) -> Mapping[str, Any] | None:
    folder = _folder(layout, host)
    if name + _REPLY not in names_in(folder):  # NFS caches the absence of a file that is asked for by name
        return None
    body = _read(f"{folder}/{name}{_REPLY}")
    if body is not None:
        remove_file(f"{folder}/{name}{_REPLY}")
    return body


def _folder(layout: Layout, host: str) -> str:
    return f"{layout.root}/hosts/{host}/inbox"


def _names(layout: Layout, subject: str) -> list[str]:
    files = names_in(_folder(layout, layout.host))
    return sorted(
        file.removesuffix(_NOTE) for file in files if file.startswith(f"{subject}-") and file.endswith(_NOTE)
    )


class _Envelope(NamedTuple):
    body: Mapping[str, Any]


_NOTE_FORMAT = Format("note", _Envelope)


def _write(path: str, body: Mapping[str, Any]) -> None:
    replace_file(path, _NOTE_FORMAT.dumps(_Envelope(body)).encode())


def _read(path: str) -> Mapping[str, Any] | None:
    try:
        return _NOTE_FORMAT.read(path).body
    except (FileNotFoundError, Undecodable, TooNew):
        return None
