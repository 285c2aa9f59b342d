"""`--sweep KEY=A,B,C` and `KEY=1..10`. Ranges stay ranges, so a sweep is counted before it is expanded."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobfit.model.errors import InputError
from jobfit.sources.values import check_key


class _Range(NamedTuple):
    numbers: range
    width: int
    decimals: int = 0

    def texts(self) -> Iterator[str]:
        if not self.decimals:
            return (str(number).zfill(self.width) for number in self.numbers)
        digits = (("-" * (number < 0), str(abs(number)).zfill(self.decimals + 1)) for number in self.numbers)
        return (f"{sign}{each[: -self.decimals]}.{each[-self.decimals :]}" for sign, each in digits)


class Sweep(NamedTuple):
    key: str
    items: tuple[str | _Range, ...]

    @property
    def size(self) -> int:
        return sum(1 if isinstance(item, str) else len(item.numbers) for item in self.items)

    def values(self) -> Iterator[str]:
        for item in self.items:
            if isinstance(item, str):
                yield item
            else:
                yield from item.texts()

    def doubts(self) -> Iterator[str]:
        """Yields a notice if the sweep's only value looks as if it were meant to be several."""
        texts = [item for item in self.items if isinstance(item, str)]
        forms = {
            r"[0-9.]+(?:[-:][0-9.]+|:[0-9.]+:[0-9.]+)|[\w.-]*[0-9]\.\.[\w.-]+": "a range looks like 1..10",
            r"[^\s*?]*[*?][^\s]*": "for files, use --files",
            r"[\w.-]+(?:[; ][\w.-]+)+": "several are written with commas, as in A,B,C",
        }
        for form, hint in forms.items() if len(self.items) == len(texts) == 1 else ():
            if re.fullmatch(form, texts[0]):
                yield f"--sweep {self.key}: {texts[0]!r} is taken as one value; {hint}."
        if len(texts) > 1 and re.fullmatch(r"[\[({][^\])}]*", texts[0]) and texts[-1][-1] in "])}":
            yield f"--sweep {self.key}: the brackets are taken as part of the values. Write {self.key}=A,B,C."

    def check_distinct(self) -> None:
        """Refuses a repeated value. This holds all values in memory, so check the sweep's size first."""
        if len(self.items) > 1:
            value, count = Counter(self.values()).most_common(1)[0]
            if count > 1:
                raise InputError(f"--sweep {self.key}: the value {value!r} is given {count} times.")


def parse_sweeps(texts: Sequence[str]) -> list[Sweep]:
    sweeps: dict[str, Sweep] = {}
    for text in texts:
        key, equals, values = text.partition("=")
        if not equals:
            raise InputError(f"--sweep {text!r} has no '='. Write KEY=A,B,C or KEY=1..10.")
        check_key(key, "--sweep")
        if key in sweeps:
            raise InputError(f"--sweep {key} is given twice. Give all of its values in one: {key}=A,B,C.")
        items = (item.replace("\\,", ",").strip() for item in re.split(r"(?<!\\),", values))
        sweeps[key] = Sweep(key, tuple(_item(key, item) for item in items))
    return list(sweeps.values())


def _item(key: str, text: str) -> str | _Range:
    if not text:
        raise InputError(f"--sweep {key}: a value is empty. Write {key}=A,B,C; a comma in a value is '\\,'.")
    if match := re.fullmatch(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})(?:\.\.([1-9][0-9]{0,17}))?", text):
        first, last = int(match[1]), int(match[2])
        if first > last:
            raise InputError(f"--sweep {key}: the range {text} runs backwards. Write {match[2]}..{match[1]}.")
        padded = any(re.match("-?0[0-9]", end) for end in (match[1], match[2]))
        return _Range(range(first, last + 1, int(match[3] or 1)), max(len(match[1]), len(match[2])) * padded)
    number = r"(-?[0-9]{1,9}(?:\.[0-9]{1,9})?)"
    if match := re.fullmatch(rf"{number}\.\.{number}\.\.{number}", text):
        parts = [each.partition(".") for each in match.groups()]
        decimals = max(len(fraction) for _, _, fraction in parts)
        first, last, step = (int(whole + fraction.ljust(decimals, "0")) for whole, _, fraction in parts)
        if first <= last and step > 0:
            return _Range(range(first, last + 1, step), 0, decimals)
    if re.fullmatch(r"-?[0-9][0-9.e]*\.\.[\w.-]*|\w*\.\.-?[0-9][0-9.]*|\w\.\.\w", text):
        raise InputError(
            f"--sweep {key}: {text} is not a range of whole numbers, like 1..10 or 0..100..5, nor a rising"
            f" one with a step, like 0.1..0.5..0.1. List other values: {key}=a,b,c."
        )
    return text


def combinations(sweeps: Sequence[Sweep]) -> Iterator[tuple[dict[str, str], str]]:
    """Yields each combination of values, with its suffix for a job's name. The last key varies fastest."""
    if not sweeps:
        yield {}, ""
        return
    key = sweeps[-1].key
    for values, suffix in combinations(sweeps[:-1]):
        for value in sweeps[-1].values():
            yield {**values, key: value}, f"{suffix}__{key}_{value}"
