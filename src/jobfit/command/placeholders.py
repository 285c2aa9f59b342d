"""How a placeholder is spelled: `{Name}`, `{Name:argument}` or `{Name||default}`, in one or two braces."""

import re
from functools import lru_cache
from typing import NamedTuple

from jobfit.model.errors import InputError
from jobfit.model.limits import MAX_NESTED_DEFAULTS
from jobfit.model.plan import Step

_INDEX = "[1-9][0-9]{0,8}"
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
    "Words": (":(?P<text>.+)", "{Words:KEY}"),
    **{
        name: ("", f"{{{name}}}")
        for name in ("Job", "JobName", "Workspace", "UserBin", "ThreadN", "MemoryMB")
    },
}
OUTPUTS = ("LastOutput", "Output", "AllOutputBefore", "Suffix")
NAME = r"\d*[^\W\d]\w*(?:[.-]\w+)*"

_NEED_ARGUMENT = ("Output", "Suffix", "Uploaded", "History", "Each", "Words")
_HEAD = r"""\{(\w[\w .-]{0,200})(?::([^{}|'"`$\\\n]{0,1000}))?(\}|\|\||(?=\{))"""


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

    def parse_argument(self) -> Argument:
        pattern, usage = BUILT_IN[self.name]
        match = re.fullmatch(pattern, "" if self.argument is None else f":{self.argument}")
        if not match or not self.text.endswith("}"):
            raise InputError(
                f"{self.text} is malformed. Write {usage}; numbers start at 1, and nothing nests."
            )
        step, number, text = map(match.groupdict().get, Argument._fields)
        return Argument(int(step) if step else None, int(number) if number else None, text or "")


def placeholder_at(text: str, start: int) -> Placeholder | None:
    """Reads the placeholder that starts at a `{`, if any, whether or not its name is known."""
    if start and text[start - 1] == "$":
        return None
    inner = _single_braced(text, start + 1)
    if inner and text.startswith("}", start + 1 + len(inner.text)):
        return inner._replace(text=f"{{{inner.text}}}")
    return _single_braced(text, start)


def _single_braced(text: str, start: int) -> Placeholder | None:
    head = re.compile(_HEAD).match(text, start)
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
