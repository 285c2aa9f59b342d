"""How a placeholder is spelled: `{Name}`, `{Name:argument}` or `{Name||default}`, in one or two braces."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_NESTED_DEFAULTS
from jobfit.model.plan import Step

_INDEX = "[1-9][0-9]{0,8}"
_KEY = r"\{\w[\w .-]*\}"
_FROM = (
    rf"(?P<stage>\w[\w.-]*)(?:\[(?P<filter>(?:[^\[\]{{}}]|{_KEY})+)\])?(?:/(?P<path>(?:[^{{}}]|{_KEY})*))?"
)
# For each built-in: the pattern of what follows its name, and how to write it.
BUILT_IN = {
    "InputFile": (rf"(?::(?P<number>{_INDEX}))?", "{InputFile} or {InputFile:1}"),
    "LastOutput": (rf"(?::(?P<number>{_INDEX}))?", "{LastOutput} or {LastOutput:1}"),
    "Output": (rf":(?P<step>{_INDEX})-(?P<number>{_INDEX})", "{Output:STEP-N}, such as {Output:1-2}"),
    "AllOutputBefore": ("", "{AllOutputBefore}"),
    "Suffix": (
        rf":(?:(?P<step>[0-9]{{1,9}})-)?\.?(?P<text>[^-]+)(?:-(?P<number>{_INDEX}))?",
        "{Suffix:bam}, {Suffix:STEP-bam} or {Suffix:STEP-bam-N}",
    ),
    "Uploaded": (":(?P<text>.+)", "{Uploaded:NAME}"),
    "History": (r":(?P<number>[1-9][0-9]{0,17})-(?P<text>.*)", "{History:ID-PATH}"),
    "Each": (":(?P<text>.+)", "{Each:PATH}"),
    "From": (f":(?P<text>{_FROM})", "{From:STAGE}, {From:STAGE/PATH} or {From:STAGE[KEY=VALUE]/PATH}"),
    "All": (":(?P<text>.+)", "{All:KEY}"),
    "List": (":(?P<text>(?:From|Each|All):.+)", "{List:From:STAGE/PATH}, {List:Each:PATH} or {List:All:KEY}"),
    "Words": (":(?P<text>.+)", "{Words:KEY}"),
    **{
        name: ("", f"{{{name}}}")
        for name in ("Job", "JobName", "Workspace", "UserBin", "ThreadN", "MemoryMB")
    },
}
OUTPUTS = ("LastOutput", "Output", "AllOutputBefore", "Suffix")
OF_STAGES = ("From", "All", "List")
"""Outside a protocol's stages and gather, braces with these names are only text."""
NAME = r"\d*[^\W\d]\w*(?:[.-]\w+)*"

_NEED_ARGUMENT = ("Output", "Suffix", "Uploaded", "History", "Each", "Words", *OF_STAGES)
_HEAD = r"""\{(\w[\w .-]{0,200})(?::([^{}|'"`$\\\n]{0,1000}))?(\}|\|\||(?=\{))"""


_FROM_HEAD = rf"""\{{(From|List(?=:From:)):((?:[^{{}}|'"`$\\\n]|{_KEY}){{0,1000}})(\}}|\|\|)"""


class Source(NamedTuple):
    """What `{From:}` names. A value or the path may hold `{KEY}`, for the job's own value."""

    key: str
    stage: str
    conditions: tuple[tuple[str, str], ...]
    path: str


class Argument(NamedTuple):
    step: int | None = None
    number: int | None = None
    text: str = ""


class Placeholder(NamedTuple):
    text: str
    """The placeholder as it was written, with its braces."""
    name: str
    argument: str | None
    default: str | None

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN and (self.argument is not None or self.name not in _NEED_ARGUMENT)

    @property
    def key(self) -> str | None:
        """The parameter, column or reference that it names, if any."""
        if self.name == "Words" and self.argument:
            return self.argument
        return None if self.is_built_in or self.argument is not None else self.name

    @property
    def listed(self) -> "Placeholder":
        """For `{List:}`, this is the placeholder whose items it lists. Any other lists itself."""
        name, _, argument = (self.argument or "").partition(":")
        is_list = self.name == "List" and name in ("From", "Each", "All")
        return self._replace(name=name, argument=argument) if is_list else self

    def parse_argument(self) -> Argument:
        return _argument_of(self)


@lru_cache(maxsize=1024)
def _argument_of(placeholder: Placeholder) -> Argument:
    pattern, usage = BUILT_IN[placeholder.name]
    match = re.fullmatch(pattern, "" if placeholder.argument is None else f":{placeholder.argument}")
    if not match or not placeholder.text.endswith("}"):
        raise InputError(
            f"{placeholder.text} is malformed. Write {usage}; numbers start at 1, and nothing nests."
        )
    step, number, text = map(match.groupdict().get, Argument._fields)
    return Argument(int(step) if step else None, int(number) if number else None, text or "")


@lru_cache(maxsize=1024)
def source_of(placeholder: Placeholder) -> Source:
    """Takes `{From:}` apart. `{Each:PATH}` is the same for the unnamed stage before a gather."""
    if placeholder.name == "Each":
        return Source("", "", (), placeholder.parse_argument().text)
    match = re.fullmatch(_FROM, placeholder.parse_argument().text)
    assert match
    terms = [term.partition("=") for term in match["filter"].split(",")] if match["filter"] else []
    if not all(key.strip() and equals for key, equals, _ in terms):
        raise InputError(f"{placeholder.text}: write a filter as [KEY=VALUE], with commas between several.")
    key = match["stage"] + f"[{match['filter']}]" * bool(terms)
    return Source(
        key, match["stage"], tuple((k.strip(), v.strip()) for k, _, v in terms), match["path"] or ""
    )


def whole_key(key: str) -> str:
    """Returns KEY for `KEY.name`, `KEY.stem` and `KEY.parent`, and any other key as it is."""
    whole, dot, part = key.rpartition(".")
    return whole if dot and part in ("name", "stem", "parent") else key


def keys_in(text: str) -> list[str]:
    """Returns each `{KEY}` in the filter or the path of a `{From:}`."""
    return [found[1:-1] for found in re.findall(_KEY, text)]


def with_values(text: str, value_of: Callable[[str], str]) -> str:
    return re.sub(_KEY, lambda found: value_of(found[0][1:-1]), text) if "{" in text else text


def placeholder_at(text: str, start: int) -> Placeholder | None:
    """Reads the placeholder that starts at a `{`, if any, whether or not its name is known."""
    if start and text[start - 1] == "$":
        return None
    inner = _single_braced(text, start + 1)
    if inner and text.startswith("}", start + 1 + len(inner.text)):
        return inner._replace(text=f"{{{inner.text}}}")
    return _single_braced(text, start)


def _single_braced(text: str, start: int) -> Placeholder | None:
    is_from = text.startswith(("{From:", "{List:From:"), start)
    head = (is_from and re.compile(_FROM_HEAD).match(text, start)) or re.compile(_HEAD).match(text, start)
    if not head:
        return None
    name, argument, ending = head.groups()
    found = Placeholder(head[0], name, argument, None)
    if ending == "}":
        return found
    if not ending:
        # Kept so that `{Each:{x}}` is refused, not half expanded.
        return found if argument is not None and found.is_built_in else None
    if not re.fullmatch(NAME, name) or not (found.key or found.is_built_in):
        return None
    depth = 1
    for brace in re.compile(r"[{}\n]").finditer(text, head.end()):
        depth += 1 if brace[0] == "{" else -1
        if brace[0] == "\n":
            break
        check_nesting(depth)
        if not depth:
            return found._replace(text=text[start : brace.end()], default=text[head.end() : brace.start()])
    return None


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTED_DEFAULTS:
        raise InputError(
            f"defaults such as {{a||{{b||c}}}} are nested past the limit of {MAX_NESTED_DEFAULTS} levels."
        )


@lru_cache(maxsize=4096)
def column_key(header: str) -> str:
    """Gives a column's name one spelling: `Read 1`, `read-1` and `READ_1` are all `read_1`."""
    if not header.isascii():
        import unicodedata

        header = unicodedata.normalize("NFKC", header)
    return "_".join(re.findall(r"\w+", header.casefold()))


def mark_self_sized(step: Step, text: str) -> Step:
    """Marks a step whose text asks for its grant, since what it uses will follow what it is given."""
    return step._replace(
        self_sized_cpus=step.self_sized_cpus or "{ThreadN" in text or "JOBFIT_CPUS" in text,
        self_sized_memory=step.self_sized_memory or "{MemoryMB" in text or "JOBFIT_MEMORY_BYTES" in text,
    )
