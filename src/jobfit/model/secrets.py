"""Tells which values are secret, and hides them from what is shown or kept.

A value is secret if its name says so, or if it is the password in a URL. What outlives a job keeps no word of
its command at all, only a checksum, since not every secret has a telling name.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from jobfit.model.plan import JobSpec, Plan

MASK = "***"
UNMISTAKABLE_LENGTH = 6
"""A secret of this length is hidden wherever it stands, even within a word."""

_HINT = r"token|key|pass|pw|secret|auth|cred|cookie|webhook|pat(?![a-z])"
_ANY_SIGN = re.compile(f"{_HINT}|://|-p|curl")
# These are matched against a name's words, in lower case and joined by spaces.
_ABOUT_A_SECRET = r"(^no | (file|path|dir|name|env|var|stdin|sock|type|length|len|size|count)$)"
_SURELY = (
    r"pass(word|wd|phrase)|secrets?\b|webhook|(token|credentials?|authorization|cookie)$"
    r"|(api|access|private|licen[cs]e|auth|account|encryption|signing) ?keys?\b"
)
_OF_A_MODEL = r"\b(max|min|num|n|per|eos|bos|pad|unk|sep|cls|mask|stop|start|end|special) token$"
_UNLESS_A_NUMBER = r"\b(pass|pwd?)$"
_IF_RANDOM = r"(token|key|auth|pass|\bpat|\bcreds?)s?\b"
_NO_VALUE = ("", "true", "false", "yes", "no", "none", "null", MASK)

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_VALUE = rf"""(?:{_QUOTED})+|(?:(?:Bearer|Basic|[Tt]oken) )?(?:[^\s'"`;&|<>()\\]+|\\.)+"""
_NAMED = r"""(?<![\w.-])([\w.-]+)(?:\\?["']?(?:=|: ?| = )|(?<=\w)(?:[ \t]|\\\n)+(?![-\s]))"""
_IN_URL = (
    r"""://(?:[^\s/:@]*:(?![0-9]*/)(?P<password>[^\s/]+|[^\s@]{1,200})|(?P<user>[^\s/:@]+))@(?!sha256:)"""
)
# These programs take a password under a flag whose name does not say so.
_BY_PROGRAM = (
    r"\b(?:(?:mysql\w*|mariadb[\w-]*|7z[ar]?)\s(?:[^\n;|&]{0,400}?\s)?'?-p"
    r"|(?:sshpass|docker login|podman login|mongo\w*)\s(?:[^\n;|&]{0,400}?\s)??-p ?"
    r"""|curl\s(?:[^\n;|&]{0,400}?\s)?(?:-u|--user)[ =]?["']?[^\s:]+:)"""
    rf"({_VALUE})"
)
_PLACEHOLDER = r"""["']?\{[\w.:-]+\}["']?"""
_EXPANSION = r'"?\$([A-Z0-9_]+|\{.*|\(.*)?"?'
_SHORTEST, _LONGEST = 3, 16384
_latest: tuple[Plan, list[str]] | None = None


def is_secret(name: str, value: str) -> bool:
    """Tells `API_TOKEN` from `max_tokens`. Under a name like `key`, only a value that looks random counts."""
    words = telling_words(name)
    if not words or value.lower() in _NO_VALUE:
        return False
    if re.search(_SURELY, words):
        return True
    if re.search(_UNLESS_A_NUMBER, words):
        return not re.fullmatch(r"[0-9.]{1,3}|/.*", value)
    if re.search(_IF_RANDOM, words):
        return looks_random(value) or (name.isupper() and words.endswith(" key") and len(value) >= 8)
    return False


def secrets_in(values: Mapping[str, str], texts: Iterable[str] = ()) -> frozenset[str]:
    """Finds the secrets among named values and in commands, so that `mask` knows them without their names.

    A placeholder in a secret's place, as in `--token {t}`, makes its value one.
    """
    return _filled_in(_found_in(values, texts), values)


def secrets_of(plan: Plan, job: JobSpec) -> frozenset[str]:
    """Finds the secrets that a job was given, other than by its submitter's environment."""
    found = _found_in_plan(plan) + _found_in(
        job.values, [*job.inputs, job.step.run] if job.step else job.inputs
    )
    return _filled_in(found, {**plan.values, **job.values}) if found else frozenset()


def secrets_of_environment(environment: Mapping[str, str]) -> frozenset[str]:
    """Finds the secrets in an environment, but for short ones, which would hide ordinary words."""
    return frozenset(each for each in secrets_in(environment) if len(each) >= UNMISTAKABLE_LENGTH)


def mask(text: str, known: Iterable[str] = ()) -> str:
    """Hides the `known` secrets, and those that the text itself names, as in `--token X` or in a URL."""
    places = _occurrences(text, known)
    for start, end in _places(text) if _may_name_one(text) else ():
        if not re.fullmatch(_PLACEHOLDER, text[start:end]):
            places.append((start, end))
    return _covered(text, places) if places else text


def hide(text: str, known: Iterable[str]) -> str:
    """Hides only the `known` secrets, for data in which a word like `token` may mean anything."""
    return _covered(text, _occurrences(text, known))


def _occurrences(text: str, known: Iterable[str]) -> list[tuple[int, int]]:
    likely = (each for each in known if len(each) <= len(text))
    return [found.span() for each in likely for found in _pattern_of(each).finditer(text)]


def _covered(text: str, places: Iterable[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in sorted(places):
        if start >= position:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def mask_values(values: Mapping[str, str], known: Iterable[str] = ()) -> dict[str, str]:
    return {name: MASK if is_secret(name, value) else mask(value, known) for name, value in values.items()}


def as_name(name: str, secrets: Iterable[str]) -> str:
    """Puts checksums in the place of secrets, so that the names of jobs and their folders stay distinct."""
    for secret in sorted(secrets, key=lambda each: (-len(each), each)):
        name = _pattern_of(secret).sub(checksum(secret)[1:], name)
    return name


def checksum(text: str) -> str:
    """Stands in for a text that only has to be recognised. It is too short to tell which text that was."""
    return f"#{zlib.crc32(text.encode(errors='backslashreplace')):08x}"


@lru_cache(maxsize=1024)
def telling_words(name: str) -> str:
    """Returns the words of a name, or nothing if it cannot be that of a secret."""
    if not re.search(_HINT, name.lower()):
        return ""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return "" if re.search(f"{_ABOUT_A_SECRET}|{_OF_A_MODEL}", words) else words


def looks_random(value: str) -> bool:
    """Tells a generated token from a word, a file's name or a sample's."""
    value = value if len(value) <= 100 else value[:50] + value[-50:]
    if len(value) < 8 or not re.search("[0-9]", value) or re.search(r"\s|^[/.~]|\.[a-z]{1,5}$", value):
        return False
    return bool(re.search(r"[a-z].*[A-Z]|[0-9][A-Za-z]+[0-9]|[A-Za-z0-9]{20}", value))


def _found_in(values: Mapping[str, str], texts: Iterable[str]) -> list[str]:
    found = [value for name, value in values.items() if is_secret(name, value)]
    for text in (*values.values(), *texts):
        for start, end in _places(text) if _may_name_one(text) else ():
            found.append(text[start:end].strip("'\""))
    return found


def _found_in_plan(plan: Plan) -> list[str]:
    """Finds a plan's secrets, and remembers them for the next job, which most often shares the plan."""
    global _latest
    if (latest := _latest) and latest[0] is plan:
        return latest[1]
    from shlex import join

    found = _found_in(plan.values, [*plan.inputs, *(step.run or join(step.argv) for step in plan.steps)])
    for values in (plan.references, plan.env, *(step.env for step in plan.steps)):
        found += _found_in(values, ())
    _latest = plan, found
    return found


def _filled_in(found: Iterable[str], values: Mapping[str, str]) -> frozenset[str]:
    filled = (values.get(each[1:-1], "") if re.fullmatch(_PLACEHOLDER, each) else each for each in found)
    return frozenset(each for each in filled if len(each) >= _SHORTEST)


def _may_name_one(text: str) -> bool:
    """Rules most texts out at a glance."""
    return not text.isalnum() and bool(_ANY_SIGN.search(text.lower()))


@lru_cache(maxsize=1024)
def _places(text: str) -> list[tuple[int, int]]:
    """Returns where each secret that the text itself points out begins and ends."""
    return [
        (start, end)
        for start, end in _candidates(text)
        if not re.fullmatch(_EXPANSION, text[start:end]) and text[start:end].strip("'\"") != MASK
    ]


def _candidates(text: str) -> Iterator[tuple[int, int]]:
    if "://" in text:
        for url in re.finditer(_IN_URL, text):
            if url["password"] or looks_random(url["user"]):
                yield url.span(url.lastgroup or 0)
    if "-p" in text or "curl" in text:
        yield from (found.span(1) for found in re.finditer(_BY_PROGRAM, text))
    if not re.search(_HINT, text.lower()):
        return
    end = 0
    for named in re.finditer(_NAMED, text):
        name, between, start = named[1], named[0][len(named[1]) :], named.end()
        is_apart = not between.strip(" \t\\\n")
        quote = text[named.start() - 1 : named.start()]
        # Neither "the token is missing" nor "token: not found" holds one, but a flag or a quoted header does.
        is_prose = name[0] != "-" if is_apart else ":" in between and quote not in ("'", '"')
        if is_prose or start < end or not telling_words(name):
            continue
        # In '--password=two words', the quote opens before the name.
        is_inside = quote in ("'", '"') and quote not in between and not is_apart
        pattern = rf"""(?:'"'"'|[^{quote}\n])+(?={quote})|{_VALUE}""" if is_inside else _VALUE
        value = re.compile(pattern).match(text, start, start + _LONGEST)
        if value and is_secret(name, value[0].strip("'\"")):
            end = value.end()
            yield value.span()


@lru_cache(maxsize=256)
def _pattern_of(secret: str) -> re.Pattern[str]:
    """Matches the secret however it was quoted. A short one counts only as a whole word."""
    quoting = r"""[\\'"]{0,4}"""
    marks = (char if char.isalnum() else f"{quoting}{re.escape(char)}" for char in secret)
    pattern = "".join(mark + quoting * mark.endswith("'") for mark in marks).removeprefix(quoting)
    is_short = len(secret) < UNMISTAKABLE_LENGTH
    return re.compile(rf"(?:(?<![^\W_])|(?<=\s-\w)){pattern}(?![^\W_])" if is_short else pattern)
