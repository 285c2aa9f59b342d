"""Follows the nesting of a bash script far enough to know where the command before each `&` begins."""

_OPENERS = frozenset({"{", "if", "while", "until", "for", "select", "case"})
_DIVIDERS = frozenset({"then", "elif", "else", "do"})
_CLOSERS = frozenset({"}", "fi", "done", "esac"})


class ListStarts:
    """Tracks where each list of commands begins, from the tokens of one script or substitution."""

    def __init__(self) -> None:
        self._starts: list[int | None] = [None]
        """Where the list in hand begins, at each level of nesting."""
        self._in_pattern = self._goes_on = False
        self._words: list[str] = []
        """The words of the command in hand, after any reserved ones."""

    def word(self, written: str, at: int) -> None:
        """Takes a word as it was written, or anything else that can begin a command."""
        is_first = not self._words or (self._words[0] == "function" and len(self._words) == 2)
        if self._in_pattern and written != "esac":
            return
        if is_first and written in _DIVIDERS:
            self._starts[-1] = None
        elif is_first and written in _CLOSERS:
            self._leave()
        elif is_first and written in _OPENERS:
            self._enter(at)
            self._words = [written] if written in ("for", "select", "case") else []
        else:
            self._begin(at)
            if self._words or written not in ("!", "time"):
                self._words.append(written)
            self._in_pattern = self._words[:3:2] == ["case", "in"]

    def operator(self, operator: str, at: int) -> int | None:
        """Returns where the list begins that the operator puts in the background, if it does."""
        start, self._words = self._starts[-1], []
        if self._in_pattern:
            self._in_pattern, self._starts[-1] = operator != ")", None
        elif operator == "(":
            self._enter(at)
        elif operator == ")":
            self._leave()
        elif operator in ("|", "|&", "&&", "||"):
            self._goes_on = True
        elif not (operator == "\n" and self._goes_on):
            self._in_pattern, self._starts[-1] = operator in (";;", ";&", ";;&"), None
        return start if operator == "&" else None

    def _begin(self, at: int) -> None:
        self._goes_on = False
        if self._starts[-1] is None:
            self._starts[-1] = at

    def _enter(self, at: int) -> None:
        self._begin(at)
        self._starts.append(None)

    def _leave(self) -> None:
        self._in_pattern, self._words = False, []
        if len(self._starts) > 1:
            self._starts.pop()
