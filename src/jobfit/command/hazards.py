"""Finds the placeholders whose value would be parsed a second time, where quoting can't keep it text."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jobfit.command.programs import SHELLS, base_name, invocations, is_assignment, is_wrapper, program_index
from jobfit.command.syntax import SimpleCommand, Slot, Syntax, Word
from jobfit.model.errors import InputError

_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_DECLARERS = ("declare", "typeset", "local", "export", "readonly")


class Hazard(NamedTuple):
    reader: str
    """The program that parses the text again. It is empty for the shell's arithmetic."""

    def check(self, written: str, value: str) -> None:
        # A name is not harmless in arithmetic: bash evaluates the variable that it names.
        if re.fullmatch(r"[\w@%+=:,./-]*" if self.reader else r"[0-9.+-]*", value):
            return
        shown = repr(value[:80])
        if not self.reader:
            raise InputError(f"{written} is used in shell arithmetic, so it must be a number, not {shown}.")
        if self.reader in SHELLS:
            remedy = f"""{self.reader} -c 'echo "$1"' _ {written}"""
        elif self.reader.endswith("awk"):
            remedy = f"{self.reader} -v value={written} '{{print value}}'"
        elif "py" in self.reader:
            remedy = f"python -c 'import sys; print(sys.argv[1])' {written}"
        elif self.reader == "the shell":
            remedy = "write $(...) for backticks, and > FILE 2>&1 for >& FILE"
        else:
            remedy = f"pass {written} to it as an argument or in a variable"
        raise InputError(
            f"{written} stands in text that {self.reader} runs as code, so its value may hold only letters, "
            f"digits and @%+=:,./-_, and {shown} does not. Instead: {remedy}"
        )


_ARITHMETIC = Hazard("")


def find_hazards(syntax: Syntax) -> dict[int, Hazard]:
    """Maps the start of each slot to its hazard. A value is followed through shell variables."""
    assigned: dict[str, list[Slot | str]] = {}
    pending = [(origin, _ARITHMETIC) for word in syntax.arithmetic for origin in word.origins]
    pending += ((origin, Hazard("the shell")) for word in syntax.expanded_twice for origin in word.origins)
    for command in syntax.commands:
        texts = [word.text for word in command.words]
        for name, word in _assignments(command, texts, syntax.functions):
            assigned.setdefault(name, []).extend(word.origins)
        for words, hazard in _parsed_again(command, texts):
            pending += ((origin, hazard) for word in words for origin in word.origins)
    hazards: dict[int, Hazard] = {}
    followed = set()
    while pending:
        origin, hazard = entry = pending.pop()
        if isinstance(origin, Slot):
            hazards[origin.start] = min(hazard, hazards.get(origin.start, hazard))
        elif entry not in followed:
            followed.add(entry)
            pending += ((earlier, hazard) for earlier in assigned.get(origin, ()))
    return hazards


def _assignments(command: SimpleCommand, texts: list[str], functions: set[str]) -> Iterator[tuple[str, Word]]:
    start = program_index(texts)
    program = texts[start] if start < len(texts) else ""
    for index, (text, word) in enumerate(zip(texts, command.words, strict=True)):
        if (index < start or program in _DECLARERS) and is_assignment(text):
            yield re.split(r"\W", text, maxsplit=1)[0], word
        elif program == "for" and index > start + 2:
            yield texts[start + 1], word
        elif (program in functions or program == "set") and index > start:
            position = index - start - (program == "set")  # after its `--`
            yield from ((name, word) for name in (str(position), "@", "*"))
        elif program == "read" and index > start:
            yield from ((text, fed) for fed in command.fed)


def _parsed_again(command: SimpleCommand, texts: list[str]) -> Iterator[tuple[Sequence[Word], Hazard]]:
    words = command.words
    start = program_index(texts)
    while texts[start : start + 1] in (["command"], ["builtin"]):
        start += 1
    if start == len(texts):
        return
    yield from _by_builtin(texts[start], words[start + 1 :], texts[start + 1 :])
    for index in range(start, len(texts) if is_wrapper(texts[start]) else start + 1):
        name = base_name(texts[index])
        if name in ("ssh", "watch", "parallel"):
            end = next((n for n in range(index, len(texts)) if texts[n].startswith(":::")), len(texts))
            yield words[index + 1 : end], Hazard(name)
        elif name in ("su", "runuser", "flock", "script", "jobfit"):
            end = texts.index("--") if "--" in texts and name == "jobfit" else len(texts)
            flags = (n for n in range(index, end) if texts[n] in ("-c", "--command", "--shell"))
            yield [word for n in flags for word in words[n + 1 : n + 2]], Hazard(name)
    for name, code, script in invocations(texts, start):
        yield [words[index] for index in code], Hazard(name)
        if not code and (script is None or texts[script] == "/dev/stdin"):
            yield _standard_input(command), Hazard(name)


def _by_builtin(name: str, words: list[Word], texts: list[str]) -> Iterator[tuple[Sequence[Word], Hazard]]:
    if name in ("eval", "trap", "alias", "unset"):
        yield words, Hazard(name)
    elif name == "read":
        yield [w for n, w in enumerate(words) if not n or texts[n - 1] not in ("-d", "-p")], Hazard(name)
    elif name == "let":
        for word, text in zip(words, texts, strict=True):
            yield [word, Word(*re.findall(r"[A-Za-z_]\w*", text))], _ARITHMETIC
    elif name in _DECLARERS:
        flags = "".join(text for text in texts if text.startswith("-"))
        if "i" in flags:
            yield [*words, Word(*(text.partition("=")[0] for text in texts))], _ARITHMETIC
        yield words if {"n", "a", "A"} & set(flags) else [_before_equals(w) for w in words], Hazard(name)
    elif name in ("[[", "[", "test", "printf"):
        for index, text in enumerate(texts):
            if text == "-v":
                yield words[index + 1 : index + 2], Hazard(f"{name} -v")
            elif text in _COMPARISONS and name == "[[":
                for operand in words[max(0, index - 1) : index + 2]:
                    yield [operand, Word(operand.text)], _ARITHMETIC


def _before_equals(word: Word) -> Word:
    head = Word()
    for part in word.parts:
        if isinstance(part, Slot):
            head.add(part)
        elif "=" in part:
            break
    return head


def _standard_input(command: SimpleCommand) -> list[Word]:
    """Finds the text that is fed to an interpreter, directly or by the command before it in a pipe."""
    words = list(command.fed)
    if writer := command.piped_from:
        words += writer.fed
        if any(word.text in ("echo", "printf") for word in writer.words[:2]):
            words += writer.words
    return words
