"""A need that grows with the step's input size: `2 * input + 1G`, or `min(4 * input, 64G)`.

A formula is parsed here and never given to `eval`. Every part is either a size or a pure number, so that
`input + 1` is refused instead of adding one byte.
"""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from jobfit.model.errors import InputError
from jobfit.model.plan import Amount
from jobfit.model.units import MAX_BYTES, parse_size

_MAX_LENGTH = 200
_TOKEN = r"[0-9.]+(?:\s*[A-Za-z]+)?|[A-Za-z_]+|\S"
_FUNCTIONS = {"min": min, "max": max}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class _Term(NamedTuple):
    is_size: bool
    at: Callable[[float], float]
    """Computes the term's value from the input size."""


def parse_amount(text: str) -> Amount:
    """Returns bytes for a size, and the checked text for a formula that depends on the input."""
    text = text.strip()
    if "input" not in text.lower() and not any(sign in text[1:] for sign in "+-*/(),"):
        return parse_size(text)
    _parse(text)
    return text if "input" in text.lower() else evaluate(text, 0)


def evaluate(amount: Amount, input_bytes: int) -> int:
    if isinstance(amount, int):
        return amount
    size = _parse(amount).at(float(input_bytes))
    return round(min(size, MAX_BYTES)) if size > 0 else 0


@lru_cache(maxsize=256)
def _parse(text: str) -> _Term:
    try:
        if len(text) > _MAX_LENGTH:
            raise InputError(f"it is longer than {_MAX_LENGTH} characters.")
        parser = _Parser(text)
        term = parser.sum()
        parser.expect("")
        if not term.is_size:
            raise InputError("it has no unit.")
    except InputError as error:
        raise InputError(
            f"{text[:_MAX_LENGTH]!r} is not a size or a formula: {error} "
            "Write it like 2G or '2 * input + 1G'."
        ) from None
    return term


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = ["", *reversed(re.findall(_TOKEN, text))]

    def expect(self, token: str) -> None:
        if (found := self.tokens.pop()) != token:
            raise InputError(f"{found!r} is out of place." if found else f"{token!r} is missing.")

    def sum(self) -> _Term:
        term = self.product()
        while self.tokens[-1] in ("+", "-"):
            term = _combine(term, self.tokens.pop(), self.product())
        return term

    def product(self) -> _Term:
        term = self.factor()
        while self.tokens[-1] in ("*", "/"):
            term = _combine(term, self.tokens.pop(), self.factor())
        return term

    def factor(self) -> _Term:
        token = self.tokens.pop()
        if token.lower() == "input":
            return _Term(True, float)
        if token == "(":
            term = self.sum()
            self.expect(")")
            return term
        if token in _FUNCTIONS:
            return self.call(token)
        if not re.match(r"\.?[0-9]", token):
            raise InputError(f"{token!r} is out of place." if token else "it ends too soon.")
        is_size = not re.fullmatch(r"[0-9]*\.?[0-9]*", token)
        value = float(parse_size(token) if is_size else token)
        return _Term(is_size, lambda _: value)

    def call(self, name: str) -> _Term:
        self.expect("(")
        terms = [self.sum()]
        while self.tokens[-1] == ",":
            self.tokens.pop()
            terms.append(self.sum())
        self.expect(")")
        if len({term.is_size for term in terms}) > 1:
            raise InputError(f"a number in {name}() has no unit.")
        return _Term(terms[0].is_size, lambda size: _FUNCTIONS[name](term.at(size) for term in terms))


def _combine(left: _Term, sign: str, right: _Term) -> _Term:
    if sign in "+-" and left.is_size != right.is_size:
        raise InputError(f"a number beside {sign!r} has no unit.")
    if sign == "*" and left.is_size and right.is_size:
        raise InputError("it multiplies two sizes.")
    if sign == "/" and (right.is_size or not right.at(0)):
        raise InputError("it can only divide by a number other than 0.")
    apply = _OPERATORS[sign]
    return _Term(left.is_size or right.is_size, lambda size: apply(left.at(size), right.at(size)))
