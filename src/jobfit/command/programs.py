"""What jobfit knows about the words of a command: which is the program, and which are code for it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

KEYWORDS = frozenset(
    {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "time"}
)

_PLAIN = re.compile(r"[\w \t@%+=:,./-]*")
# `true` and `false` are left out, because their programs do the same.
_NEED_SHELL = KEYWORDS | frozenset(
    """. : alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare
    dirs disown echo enable esac eval exec exit export fc fg for function getopts hash help history in jobs
    kill let local logout mapfile module popd printf pushd pwd read readarray readonly return select set shift
    shopt source suspend test times trap type typeset ulimit umask unalias unset wait""".split()  # noqa: SIM905
)
_WRAPPERS = frozenset(
    """apptainer builtin busybox command conda docker env exec find flock ionice jobfit mamba micromamba
    mpiexec mpirun nice nohup numactl parallel pixi podman poetry setsid singularity srun stdbuf sudo taskset
    time timeout uv xargs""".split()  # noqa: SIM905
)
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"})
_AWKS = ("awk", "gawk", "mawk", "nawk", "bioawk")


class _Language(NamedTuple):
    code_flag: str
    """The pattern of an option whose value, attached or next, is code."""
    valued_flag: str = ""
    """The pattern of another option that takes the next word."""
    file_flag: str = ""
    """For a program whose first operand is code: the pattern of the option that names a file instead."""


_LANGUAGES = {
    **dict.fromkeys(SHELLS, _Language(r"-[a-zA-Z]*c[a-zA-Z]*$", r"[-+][a-z]*[oO]|--rcfile")),
    **dict.fromkeys(("python", "pypy", "ipython"), _Language(r"-[bBdEiIOqsSuvP]*c", "-[WX]")),
    **dict.fromkeys(("perl", "ruby"), _Language(r"-[0-9alnpswWtT]*[eE]", "-[Ir]")),
    **dict.fromkeys(("R", "Rscript", "lua", "gnuplot"), _Language("-e")),
    **dict.fromkeys(("node", "julia", "octave"), _Language("-[epE]$|--eval=?|--print=?", "-t")),
    **dict.fromkeys(_AWKS, _Language("-e|--source=?", "-[vFc]", "-f|--file")),
    "sed": _Language("-[nrEsuz]*e|--expression=?", "-l", "-[nrEsuz]*f|--file"),
    "php": _Language("-r"),
    "matlab": _Language("-r$|-batch"),
    "java": _Language("(?!)", "-cp|-classpath"),
}


class Invocation(NamedTuple):
    """An interpreter in a command, with the positions of the words that hold its code or its script."""

    name: str
    code: list[int]
    script: int | None


def plain_words(line: str) -> list[str] | None:
    """Splits a line that means the same with and without a shell. Returns None for any other line."""
    if not _PLAIN.fullmatch(line):
        return None
    words = line.split()
    return None if not words or words[0] in _NEED_SHELL or "=" in words[0] or "%" in words[0] else words


def is_assignment(word: str) -> bool:
    return "=" in word and re.match(r"[A-Za-z_]\w*(\[.*\])?\+?=", word) is not None


def program_index(words: Sequence[str]) -> int:
    """Finds the program, after any keywords and assignments. Returns `len(words)` if there is none."""
    for index, word in enumerate(words):
        if word not in KEYWORDS and not is_assignment(word):
            return index
    return len(words)


def base_name(word: str) -> str:
    return word.rpartition("/")[2]


def is_wrapper(word: str) -> bool:
    """Whether the program runs a command that is among its arguments, as `nice` does."""
    return base_name(word) in _WRAPPERS


def invocations(words: Sequence[str], start: int) -> list[Invocation]:
    """Finds the interpreters: the program at `start` itself, or those that it wraps."""
    found = []
    for index in range(start, len(words) if is_wrapper(words[start]) else start + 1):
        name = base_name(words[index]).rstrip("0123456789.")
        if name in _LANGUAGES:
            found.append(_read_options(name, words, index + 1))
    return found


def _read_options(name: str, words: Sequence[str], index: int) -> Invocation:
    language = _LANGUAGES[name]
    code: list[int] = []
    script = None
    while index < len(words):
        word = words[index]
        if flag := re.match(language.code_flag, word):
            index += flag.end() == len(word)
            while name in SHELLS and index < len(words) and re.fullmatch(r"--|-[a-z]+", words[index]):
                index += 1
            code += range(index, min(index + 1, len(words)))
            if name in SHELLS or "py" in name:
                break
        elif language.file_flag and (flag := re.match(language.file_flag, word)):
            index += flag.end() == len(word)
            script = min(index, len(words) - 1)
        elif word and re.fullmatch(language.valued_flag, word):
            index += 1
        elif word == "-" or not word.startswith("-"):
            if not code and script is None and word != "-":
                code, script = ([index], None) if language.file_flag else ([], index)
            if name != "sed":  # which takes options after its operands too
                break
        index += 1
    return Invocation(name, code, script)


def is_built_into_shell(program: str) -> bool:
    return program in _NEED_SHELL and program not in ("exec", "command", "time")
