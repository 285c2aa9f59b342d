"""The key under which a step's needs are learned. It is stored, so a command must keep its kind."""

import os
import re
import zlib
from collections.abc import Iterator, Sequence

from jobfit.command.programs import SHELLS, base_name, invocations, is_wrapper, plain_words, program_index
from jobfit.model.plan import Step

_MAX_LENGTH = 80
# Nothing in `tool align` says whether `align` is a subcommand or a value, so they are known by name.
_WITH_SUBCOMMANDS = frozenset(
    """apptainer bwa bwa-mem2 cargo cellranger conda diamond docker dorado gatk git gmx go jobfit kallisto
    macs2 macs3 mamba micromamba mmseqs npm picard pixi podman qiime salmon sambamba seqtk singularity
    uv""".split()  # noqa: SIM905
)
_NOT_PROGRAMS = frozenset({"for", "select", "case", "esac", "function", "[[", "[", "cd", "set", "export"})


def kind_of_arguments(argv: Sequence[str]) -> str:
    """Keeps the names of the programs, the script and the flags, and drops the values."""
    return _shorten(" ".join(_outline(argv)))


def kind_of_line(line: str) -> str:
    if words := plain_words(line):
        return kind_of_arguments(words)
    outlines = dict.fromkeys(" ".join(outline) for outline in _outlines(line))
    return _shorten("; ".join(outlines) or "shell")


def kind_of_protocol_step(run: str) -> str:
    """Joins the first program's name, for people to read, and a checksum of the unexpanded text."""
    outline = next(iter(_outlines(run)), ["shell"])
    label = " ".join(word for word in outline[:2] if not word.startswith(("-", "#")))
    return f"{_shorten(label[:40])} {_checksum(run.strip())}"


def _outlines(line: str) -> list[list[str]]:
    return [_outline(words) for words in _commands(line)]


def _commands(line: str) -> Iterator[list[str]]:
    from jobfit.command.lexer import lex

    for command in lex(line).commands:
        words = [word.text.replace("\0", "$") for word in command.words]
        words = words[program_index(words) :]
        if words and words[0] not in _NOT_PROGRAMS:
            yield words


def _outline(words: Sequence[str]) -> list[str]:
    program = base_name(words[0])
    if len(words) == 1:
        return [program]
    kept = {0: program}
    if (program in _WITH_SUBCOMMANDS or program.endswith(("tools", "kit"))) and words[1][:1].isalpha():
        kept[1] = words[1]
    if is_wrapper(program) and program not in ("find", "flock", "jobfit"):  # whose operand is a value
        wrapped = (
            n for n, word in enumerate(words) if n not in kept and re.fullmatch(r"[./a-zA-Z][^=]+", word)
        )
        if (index := next(wrapped, None)) is not None:
            kept[index] = base_name(words[index])
    for name, code, script in invocations(words, 0):
        if script is not None:
            kept[script] = base_name(words[script])
        for index in code:
            kept[index] = _kind_of_code(name, words[index])
    flags = {_flag_name(word) for n, word in enumerate(words) if word[:1] == "-" and n not in kept}
    return [*(kept[index] for index in sorted(kept)), *sorted(flags - {""})]


def _flag_name(word: str) -> str:
    match = re.match(r"--[A-Za-z][\w-]*|-[A-Za-z@][A-Za-z_]*", word)
    return match[0] if match else ""


def _kind_of_code(interpreter: str, code: str) -> str:
    if interpreter in SHELLS:
        return f"({kind_of_line(code)})"
    if interpreter == "sed":
        return "#"
    return _checksum(re.sub(r"""'[^']*'|"[^"]*"|[0-9][0-9._e-]*|\s""", "", code))


def _checksum(text: str) -> str:
    return f"#{zlib.crc32(text.encode(errors='backslashreplace')):08x}"


def _shorten(kind: str) -> str:
    if len(kind) <= _MAX_LENGTH and kind.isprintable():
        return kind.strip() or "command"
    readable = "".join(char if char.isprintable() else "?" for char in kind[: _MAX_LENGTH - 10])
    return f"{readable} {_checksum(kind)}"


def project_of(step: Step, cwd: str) -> str:
    """Returns the folder that tells this step's script from another of its name, or "" if it runs none."""
    if step.form == "call":
        return _folder_of(step.run.rpartition(":")[0], cwd)
    plain = step.argv or plain_words(step.run)
    for words in [plain] if plain else _commands(step.run):
        found = invocations(words, 0)
        if script := next((words[each.script] for each in found if each.script is not None), None):
            return _folder_of(script, cwd)
        if not found and "/" in words[0] and not os.path.dirname(words[0]).endswith("bin"):
            return _folder_of(words[0], cwd)
    return ""


def family_of(kind: str) -> str:
    """Returns what is left of a plain command's kind without its flags."""
    return re.sub(r" -[\w@-]+", "", kind)


def _folder_of(script: str, cwd: str) -> str:
    path = os.path.normpath(os.path.join(cwd, script))
    return os.path.realpath(cwd if path.startswith(os.path.join(cwd, "")) else os.path.dirname(path))
