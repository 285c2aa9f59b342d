"""Reads a bash script far enough to know how each placeholder is quoted, and in which word it stands.

It accepts any text: judging syntax is left to bash. Values reach the script only through variables
(see `script`), so where this lexer and bash disagree, a value may be split but is not run.
"""

import re
from typing import Literal, NamedTuple

from jobfit.command.lists import ListStarts
from jobfit.command.programs import KEYWORDS, is_assignment
from jobfit.command.syntax import (
    UNKNOWN,
    Background,
    Edit,
    Quoting,
    SimpleCommand,
    Slot,
    Syntax,
    Word,
    literal_word,
    slot_at,
)
from jobfit.model.errors import InputError

_MAX_DEPTH = 50
_ORDINARY = re.compile(r"""[^\s\\'"`$;&|()<>{}\[\]]+|.""", re.S)
_REDIRECTION = re.compile(r"(?:[0-9]{0,4}|&)(<<<|<<-?|<>|[<>]&|>[>|]|[<>](?!\())[ \t]*")
_OPERATOR = re.compile(r"\|[|&]?|&&|;;?&?|.", re.S)
_BYPASS = re.compile(r"((builtin|command)[ \t]+|(/usr)?/bin/)(?=(wait|kill)(?![^\s;&|)]))")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.A)
_POSITIONAL = re.compile(r"[0-9@*]")
_INDEX_AHEAD = r"\[(?=[\s\S]{0,1000}?\]\+?=)"
_HEREDOC_END = "_JOBFIT_END_"


class _Heredoc(NamedTuple):
    command: SimpleCommand
    delimiter: str
    strips_tabs: bool
    quoted_at: tuple[int, int] | None


def lex(text: str) -> Syntax:
    lexer = _Lexer(text)
    lexer.commands(closer="")
    return lexer.syntax


class _Lexer:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.end = len(text)
        self.depth = 0
        self.has_associative_arrays = " -A " in text
        self.heredocs: list[_Heredoc] = []
        self.syntax = Syntax()

    def take(self, token: str) -> bool:
        found = self.text.startswith(token, self.at, self.end)
        self.at += len(token) * found
        return found

    def match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at, self.end)
        self.at = found.end() if found else self.at
        return found[0] if found else ""

    def find(self, token: str) -> int:
        index = self.text.find(token, self.at, self.end)
        return self.end if index < 0 else index

    def close(self, closer: str) -> None:
        self.syntax.unclosed |= not self.take(closer)

    def descend(self, levels: int) -> None:
        self.depth += levels
        if self.depth > _MAX_DEPTH:
            raise InputError(f"the command nests more than {_MAX_DEPTH} levels deep. Move it into a script.")

    def commands(self, closer: str, in_array: bool = False) -> None:
        command, lists = SimpleCommand(), ListStarts()
        parentheses = cases = 0
        in_test, at_start = False, True
        while self.at < self.end:
            char, start = self.text[self.at], self.at
            if char == closer and (char == "`" or not (parentheses or cases or in_test)):
                break
            if char in " \t":
                self.at += 1
            elif self.take("\\\n"):
                pass
            elif char == "#":
                self.at = min(self.find("\n"), self.find("`") if closer == "`" else self.end)
            elif not in_test and self.double_parentheses():
                lists.word("((", start)
            elif not in_test and (found := _REDIRECTION.match(self.text, self.at, self.end)):
                self.at = found.end()
                lists.word(found[1], start)
                self.redirection(command, found[1], closer)
            elif char in ";&|()\n" or (in_test and char in "<>"):
                operator = self.match(_OPERATOR)
                if operator == "\n":
                    self.heredoc_bodies()
                if not in_test:
                    if (begins := lists.operator(operator, start)) is not None:
                        self.syntax.background.append(Background("background", begins, self.at))
                    step = (operator == "(") - (operator == ")" and parentheses > 0)
                    parentheses += step
                    self.descend(step)
                    if operator == "(" and command.words:
                        self.syntax.functions.add(command.words[-1].text)
                    if command.words or command.reads or command.writes or command.fed:
                        self.syntax.commands.append(command)
                        command = SimpleCommand(command if operator in ("|", "|&") else None)
                    at_start = True
            else:
                may_assign = at_start or (bool(command.words) and is_assignment(command.words[-1].text))
                command.words.append(self.word(closer, "" if in_array else r"\w+" if may_assign else None))
                text = command.words[-1].text
                lists.word(self.text[start : self.at], start)
                if at_start and (found := _BYPASS.match(self.text, start, self.end)):
                    self.syntax.bypasses.append(found.span())
                in_test = (in_test and text != "]]") or (at_start and text == "[[")
                if at_start:
                    cases = max(0, cases + (text == "case") - (text == "esac"))
                at_start = at_start and text in KEYWORDS
        self.descend(-parentheses)
        self.syntax.commands.append(command)
        self.close(closer)

    def word(self, closer: str, before_index: str | None = None) -> Word:
        """Reads a word. Where `a[index]=` can be an assignment, `before_index` matches what precedes `[`."""
        word = Word()
        start = self.at
        if before_index is not None and (name := self.match(re.compile(before_index + _INDEX_AHEAD))):
            word.parts.append(f"{name}]")
            self.index()
        while self.at < self.end:
            char = self.text[self.at]
            if self.take("<(") or self.take(">("):
                self.process_substitution(word, "input" if char == "<" else "output")
            elif char == "(" and self.at > start and self.text[self.at - 1] == "=":
                self.at += 1
                self.substitution(word, ")", in_array=True)
            elif char in " \t\n;&|()<>" or char == closer:
                break
            else:
                self.piece(word, "bare")
        return word

    def piece(self, word: Word, quoting: Quoting, quotes: str = "'\"") -> None:
        """Reads one placeholder, escape, expansion, quotation or run of ordinary characters."""
        char = self.text[self.at]
        if char in "\\{" and (slot := slot_at(self.text, self.at, quoting)) and slot.end <= self.end:
            self.syntax.slots.append(slot)
            word.add(slot)
            self.at = slot.end
        elif char == "\\":
            pair = self.text[self.at : min(self.at + 2, self.end)]
            self.at += len(pair)
            if pair != "\\\n":
                word.parts.append(pair[-1] if quoting == "bare" or pair[-1] in '$`"\\' else pair)
        elif char in "$`":
            self.descend(1)
            self.expansion(word, quotes)
            self.descend(-1)
        elif char in quotes:
            self.at += 1
            if char == "'":
                self.literal(word, "single", self.find("'"))
            else:
                while self.at < self.end and self.text[self.at] != '"':
                    self.piece(word, "double", quotes="")
            self.close(char)
        else:
            word.parts.append(self.match(_ORDINARY))

    def literal(self, word: Word, quoting: Quoting, end: int) -> None:
        inner = literal_word(self.text, quoting, self.at, end)
        word.parts += inner.parts
        word.origins += inner.origins
        self.syntax.slots += (part for part in inner.parts if isinstance(part, Slot))
        self.at = end

    def expansion(self, word: Word, quotes: str) -> None:
        if self.take("`"):
            self.substitution(word, "`")
            return
        start = self.at
        self.at += 1
        if "'" in quotes and self.take("'"):
            body = re.compile(r"(?:[^'\\]|\\.)*", re.S).match(self.text, self.at, self.end)
            self.literal(word, "ansi", body.end() if body else self.at)
            self.close("'")
            return
        word.parts.append(UNKNOWN)
        if self.double_parentheses() or self.take("$"):
            return
        if self.take("!") or self.take("{!}"):
            self.syntax.last_pids.append((start, self.at))
        elif self.take("("):
            self.substitution(word, ")")
        elif self.take("["):
            self.arithmetic("[", "]")
        elif self.take("{"):
            self.parameter(word, quotes)
        elif name := self.match(_VARIABLE) or self.match(_POSITIONAL):
            word.origins.append(name)

    def substitution(self, word: Word, closer: str, in_array: bool = False) -> None:
        start, commands, slots = self.at, len(self.syntax.commands), len(self.syntax.slots)
        self.descend(1)
        self.commands(closer, in_array)
        self.descend(-1)
        word.parts.append(UNKNOWN)
        inner = (command.words for command in self.syntax.commands[commands:] if command.words)
        passed_on = (words for words in inner if in_array or words[0].text in ("echo", "printf"))
        word.origins += dict.fromkeys(
            origin for words in passed_on for each in words for origin in each.origins
        )
        # Bash removes a layer of backslashes between backticks, so it may read them otherwise than this does.
        if closer == "`" and re.search(r'\\[$`"\\]|<<', self.text[start : self.at]):
            self.syntax.expanded_twice.append(Word(*self.syntax.slots[slots:]))

    def process_substitution(self, word: Word, kind: Literal["input", "output"]) -> None:
        start, known = self.at, len(self.syntax.commands)
        self.substitution(word, ")")
        if self.text[self.at - 1] == ")" and any(command.words for command in self.syntax.commands[known:]):
            self.syntax.background.append(Background(kind, start, self.at - 1))

    def index(self) -> None:
        """Reads an array's index, which is arithmetic unless the array is associative."""
        self.arithmetic("[", "]")
        if self.has_associative_arrays:
            self.syntax.expanded_twice.append(self.syntax.arithmetic.pop())

    def parameter(self, word: Word, quotes: str) -> None:
        is_length, is_indirect = self.take("#"), self.take("!")
        name = self.match(_VARIABLE) or self.match(_POSITIONAL)
        if not is_length:
            word.origins.append(name)
        if self.take("["):
            self.index()
        if (is_indirect and not self.text.endswith("[@]", 0, self.at)) or self.take("@P"):
            self.syntax.expanded_twice.append(Word(name))
        if self.match(re.compile(r":(?![-=?+])")):
            self.arithmetic("{", "}")
            return
        operand = Word()
        # In double quotes, `'` quotes a pattern but is an ordinary character in a default.
        is_pattern = self.text.startswith(("#", "%", "/"), self.at)
        while self.at < self.end and self.text[self.at] != "}":
            self.piece(operand, "operand", "'\"" if is_pattern or "'" in quotes else '"')
        word.origins += operand.origins
        self.close("}")

    def double_parentheses(self) -> bool:
        """Reads `((...))`, but not the two subshells of `((a); b)`."""
        if not self.text.startswith("((", self.at, self.end):
            return False
        depth = 1
        for found in re.compile("[()]").finditer(self.text, self.at + 2, self.end):
            depth += 1 if found[0] == "(" else -1
            if depth > _MAX_DEPTH or (not depth and not self.text.startswith(")", found.end())):
                return False
            if not depth:
                break
        self.at += 2
        self.arithmetic("(", ")")
        self.close(")")
        return True

    def arithmetic(self, opener: str, closer: str) -> None:
        word = Word()
        depth = 0
        while self.at < self.end and (depth or self.text[self.at] != closer):
            char, start = self.text[self.at], self.at
            self.piece(word, "heredoc", quotes="")
            if self.at == start + 1:
                depth += (char == opener) - (char == closer)
        for part in word.parts:
            if isinstance(part, str):
                word.origins += _VARIABLE.findall(part)
        self.syntax.arithmetic.append(word)
        self.close(closer)

    def redirection(self, command: SimpleCommand, operator: str, closer: str) -> None:
        start, slots = self.at, len(self.syntax.slots)
        word = self.word(closer)
        if operator == "<<<":
            command.fed.append(word)
        elif operator.startswith("<<"):
            del self.syntax.slots[slots:]
            quoted = any(char in self.text[start : self.at] for char in "'\"\\")
            self.heredocs.append(
                _Heredoc(command, word.text, operator == "<<-", (start, self.at) if quoted else None)
            )
        else:
            (command.reads if operator == "<" else command.writes).append(word)
            if operator in (">", ">|"):
                self.syntax.emptied.append(word)
            if operator == ">&":
                self.syntax.expanded_twice.append(word)

    def heredoc_bodies(self) -> None:
        pending, self.heredocs = self.heredocs, []
        for heredoc in pending:
            pattern = ("^\t*" if heredoc.strips_tabs else "^") + re.escape(heredoc.delimiter) + "$"
            last_line = re.compile(pattern, re.M).search(self.text, self.at, self.end)
            body_end, end = last_line.span() if last_line else (self.end, self.end)
            word = Word()
            heredoc.command.fed.append(word)
            if heredoc.quoted_at:
                start = self.at
                self.literal(word, "quoted-heredoc", body_end)
                if word.origins:
                    self.unquote(word, heredoc.quoted_at, start, (body_end, end))
            else:
                outer_end, self.end = self.end, body_end
                while self.at < self.end:
                    self.piece(word, "heredoc", quotes="")
                self.end = outer_end
            self.at = min(end + 1, self.end)

    def unquote(self, body: Word, opening: tuple[int, int], start: int, closing: tuple[int, int]) -> None:
        edits = self.syntax.edits
        edits.append(Edit(*opening, _HEREDOC_END))
        for part in body.parts:
            if isinstance(part, Slot):
                start = part.end
            elif part:
                edits.append(Edit(start, start + len(part), re.sub(r"[\\$`]", r"\\\g<0>", part)))
        if closing[0] < closing[1]:
            edits.append(Edit(*closing, _HEREDOC_END))
