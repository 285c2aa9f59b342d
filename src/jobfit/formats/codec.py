"""The one way in which jobfit turns its values into JSON and back.

A value is a `NamedTuple`, stored as an object under the names of its fields. Three rules let releases differ:

1. A field that is at its default is left out. So a default never changes, and a new field needs one.
2. A reader passes over the fields that it does not know.
3. Where passing over a new field would be wrong, the format gets a new version. A reader refuses a version
   that is newer than its own, and upgrades an older one.

The first release stored some values as lists, and some with no version. So a list is read by position, which
means that new fields go last, and a missing version is 1.
"""

import functools
import json
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

from jobfit.model.errors import UnavailableError
from jobfit.system.nfs import fresh_name

T = TypeVar("T")
Fields = dict[str, Any]
_Decoder = Callable[[Any], Any]
_SCALARS = (str, int, float, bool, type(None))
_MISSING = object()

to_json = json.JSONEncoder(separators=(",", ":"), default=dict, check_circular=False).encode


class Undecodable(ValueError):
    """A stored value is damaged, or is not of the expected type."""


class TooNew(UnavailableError):
    """A later release wrote this value, in a format that this one cannot read."""

    def __init__(self, what: str, found: int, known: int, or_else: str = "") -> None:
        super().__init__(
            f"{what} was written by a newer jobfit (format {found}; this one reads up to {known})."
            f" Upgrade jobfit{or_else and ', or '}{or_else}."
        )


class Format(Generic[T]):
    """A type that is stored or sent, with its version."""

    def __init__(self, name: str, kind: type[T], version: int = 1) -> None:
        self.name = name
        self.kind = kind
        self.version = version

    def to_fields(self, value: T) -> Fields:
        return {"version": self.version, **encode(value)}

    def from_fields(self, fields: Any, source: str = "") -> T:
        """Checks the version and decodes. Raises TooNew, which names the `source`, or Undecodable."""
        version = fields.get("version", 1) if isinstance(fields, dict) else 1
        if type(version) is not int:
            raise Undecodable(f"{version!r} is not a version")
        if version > self.version:
            raise TooNew(source or f"this {self.name}", version, self.version)
        return decode(self.kind, fields)

    def dumps(self, value: T) -> str:
        return to_json(self.to_fields(value))

    def loads(self, text: str | bytes, source: str = "") -> T:
        return self.from_fields(from_json(text), source)

    def read(self, path: str) -> T:
        with open(fresh_name(path), "rb", buffering=0) as file:
            return self.loads(file.readall(), path)

    def read_or_none(self, path: str) -> T | None:
        """Reads a file that can be done without. Returns None if it is missing, damaged or too new."""
        try:
            return self.read(path)
        except (OSError, Undecodable, TooNew):
            return None


def from_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Undecodable(str(error)) from None


def encode(value: Any) -> Any:
    """Turns a value into plain dictionaries, lists and scalars, without the fields at their defaults."""
    if type(value) in _SCALARS:
        return value
    if names := getattr(value, "_fields", None):
        defaults = value._field_defaults
        return {
            name: item if type(item) in _SCALARS else encode(item)
            for name, item in zip(names, value, strict=True)
            if name not in defaults or item != defaults[name]
        }
    if isinstance(value, Mapping):
        return {key: item if type(item) is str else encode(item) for key, item in value.items()}
    return [item if type(item) is str else encode(item) for item in value]


def decode(kind: type[T], stored: Any) -> T:
    """Builds a value from its stored form, checking each field's type. Raises Undecodable."""
    try:
        value: T = _decoder(kind)(stored)
    except (TypeError, ValueError, AttributeError) as error:
        raise Undecodable(str(error)) from None
    return value


def _new_decoder(kind: Any) -> _Decoder:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda stored: stored
    if hasattr(kind, "_fields"):
        return _record_decoder(kind)
    if origin is Literal:  # A later release may know more words.
        return _decoder(type(parts[0]))
    if origin in (typing.Union, types.UnionType):
        others = [part for part in parts if part is not type(None)]
        present = _decoder(others[0]) if len(others) == 1 else _scalar_decoder(*others)
        return (lambda stored: None if stored is None else present(stored)) if others != [*parts] else present
    if origin in (Mapping, dict):
        key, item = parts[0], _decoder(parts[1])
        return lambda stored: {key(name): item(each) for name, each in stored.items()}
    if origin is tuple and parts[-1] is not ...:
        items = [_decoder(part) for part in parts]
        return lambda stored: tuple(item(each) for item, each in zip(items, _as_list(stored), strict=True))
    if origin in (Sequence, list, tuple):
        container, item = tuple if origin is tuple else list, _decoder(parts[0])
        plain = {parts[0]} & {str, int}  # Such a list is checked in one go.
        return lambda stored: container(
            stored
            if type(stored) is list and (not stored or plain.issuperset(map(type, stored)))
            else map(item, _as_list(stored))
        )
    return _scalar_decoder(kind)


_decoder: Callable[[Any], _Decoder] = functools.cache(_new_decoder)


def _record_decoder(kind: Any) -> _Decoder:
    hints = typing.get_type_hints(kind)
    fields = {
        name: (place, _plain_types(hints[name]), _decoder(hints[name]))
        for place, name in enumerate(kind._fields)
    }
    defaults = [kind._field_defaults.get(name, _MISSING) for name in fields]
    required = len(fields) - len(kind._field_defaults)

    def decode_record(stored: Any) -> Any:
        values = defaults.copy()
        for name, item in stored.items() if isinstance(stored, dict) else zip(fields, stored, strict=False):
            if name in fields:
                place, plain, decoder = fields[name]
                values[place] = item if type(item) in plain else decoder(item)
        if _MISSING in values[:required]:
            raise TypeError(f"{kind.__name__} has no {kind._fields[values.index(_MISSING)]}")
        return tuple.__new__(kind, values)

    return decode_record


def _plain_types(hint: Any) -> set[type]:
    """Returns the scalars among a field's types, which need no decoding."""
    return {*(typing.get_args(hint) if isinstance(hint, types.UnionType) else [hint])} & {*_SCALARS}


def _scalar_decoder(*kinds: type) -> _Decoder:
    # JSON writes a whole float as an integer, and SQLite has integers in place of booleans.
    accepted = (*kinds, int) if float in kinds or bool in kinds else kinds

    def checked(stored: Any) -> Any:
        if not isinstance(stored, accepted):
            raise TypeError(f"expected {kinds[0].__name__}, not {stored!r:.40}")
        return stored

    return checked


def _as_list(stored: Any) -> Sequence[Any]:
    if not isinstance(stored, (list, tuple)):
        raise TypeError(f"expected a list, not {stored!r:.40}")
    return stored
