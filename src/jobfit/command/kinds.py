"""The key under which a step's needs are learned. It is stored, so a command must keep its kind."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from jobfit.command.flags import flag_of, is_flag_name
from jobfit.command.programs import SHELLS, base_name, invocations, is_wrapper, plain_words, program_index
from jobfit.model.plan import Step
from jobfit.model.secrets import MASK, checksum, looks_random, secrets_in

_MAX_LENGTH = 80
# Nothing in `tool align` says whether `align` is a subcommand or a value, so they are known by name.
_WITH_SUBCOMMANDS = frozenset(
    """apptainer bwa bwa-mem2 cargo cellranger conda diamond docker dorado gatk git gmx go jobfit kallisto
    macs2 macs3 mamba micromamba mmseqs npm picard pixi podman qiime salmon sambamba seqtk singularity
    uv""".split()  # noqa: SIM905
)
_NOT_PROGRAMS = frozenset({"for", "select", "case", "esac", "function", "[[", "[", "cd", "set", "export"})


def kind_of_arguments(argv: Sequence[str]) -> str:
    """Makes a command's kind from the names of its programs, script and flags, without the values."""
    return without_values(_shorten(" ".join(_outline(argv))))


def kind_of_line(line: str) -> str:
    return without_values(_outline_of_line(line))


def with_whole_kind(step: Step) -> Step:
    """Undoes `without_values`, for the digests of submissions, which are stored and must not change."""
    if step.form not in ("argv", "shell"):
        return step
    whole = _shorten(" ".join(_outline(step.argv))) if step.argv else _outline_of_line(step.run)
    kind, at, project = step.kind.partition(" @")
    return step._replace(kind=whole + at + project) if kind == without_values(whole) else step


@lru_cache(maxsize=1024)
def without_values(kind: str) -> str:
    """Takes out what only looks like a flag or a program. It needs no command, so it serves old kinds too."""
    if " " not in kind:
        return kind
    kind = re.sub(r"(?<= )[^\s;()]*:[^\s;()]*@[^\s;()]*", MASK, kind)
    kind = re.sub(r"([^\s;(]+)((?: [^\s;()-][^\s;()]*)+)", _without_operands, kind)
    return re.sub(r"(?: -[\w@-]+)+", _without_joined_values, kind)


def _without_operands(command: re.Match[str]) -> str:
    """Drops a subcommand or a wrapped program from a kind, if that word may be a password."""
    program, words = command[1], command[2].split()
    if not (is_wrapper(program) or _has_subcommands(program)):
        return command[0]
    if words[0] == "login":
        words[1:] = (word if word[0] in "#@" else MASK for word in words[1:])
    hidden = (checksum(word) if word[0] not in "#@" and looks_random(word) else word for word in words)
    return " ".join([program, *hidden])


def _without_joined_values(flags: re.Match[str]) -> str:
    kept = {flag if flag[1] == "-" or is_flag_name(flag[1:]) else flag[:2] for flag in flags[0].split()}
    return "".join(f" {flag}" for flag in sorted(kept))


def _has_subcommands(program: str) -> bool:
    return program in _WITH_SUBCOMMANDS or program.endswith(("tools", "kit"))


def _outline_of_line(line: str) -> str:
    if words := plain_words(line):
        return _shorten(" ".join(_outline(words)))
    outlines = dict.fromkeys(" ".join(_outline(words)) for words in _commands(line))
    return _shorten("; ".join(outlines) or "shell")


def kind_of_protocol_step(run: str) -> str:
    """Joins the first program's name, for people to read, and a checksum of the unexpanded text."""
    outline = next(map(_outline, _commands(run)), ["shell"])
    label = " ".join(word for word in outline[:2] if not word.startswith(("-", "#")))
    return without_values(f"{_shorten(label[:40])} {checksum(run.strip())}")


def _commands(line: str) -> Iterator[list[str]]:
    from jobfit.command.lexer import lex

    for command in lex(line).commands:
        words = [word.text.replace("\0", "$") for word in command.words]
        words = words[program_index(words) :]
        if words and words[0] not in _NOT_PROGRAMS:
            yield words


def _outline(words: Sequence[str]) -> list[str]:
    program = base_name(words[0])
    if len(words) == 1 or (_takes_only_values(program) and " -" not in " ".join(words)):
        return [program]
    kept = {0: program}
    if _has_subcommands(program) and words[1][:1].isalpha():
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
    if len(kept) > 1:
        from shlex import join

        secrets = secrets_in({}, [join(words)])
        kept = {index: MASK if words[index] in secrets else word for index, word in kept.items()}
    flags = {flag_of(word) for n, word in enumerate(words) if word[:1] == "-" and n not in kept}
    return [*(kept[index] for index in sorted(kept)), *sorted(flags - {""})]


@lru_cache(maxsize=64)
def _takes_only_values(program: str) -> bool:
    return not (_has_subcommands(program) or is_wrapper(program) or invocations([program], 0))


def _kind_of_code(interpreter: str, code: str) -> str:
    if interpreter in SHELLS:
        return f"({_outline_of_line(code)})"
    if interpreter == "sed":
        return "#"
    return checksum(re.sub(r"""'[^']*'|"[^"]*"|[0-9][0-9._e-]*|\s""", "", code))


def _shorten(kind: str) -> str:
    if len(kind) <= _MAX_LENGTH and kind.isprintable():
        return kind.strip() or "command"
    readable = "".join(char if char.isprintable() else "?" for char in kind[: _MAX_LENGTH - 10])
    return f"{readable} {checksum(kind)}"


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
