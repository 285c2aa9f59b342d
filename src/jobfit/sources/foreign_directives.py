"""Comments such as `#SBATCH`, which another tool would obey and jobfit does not."""

import os
import re
from collections.abc import Iterator, Sequence

_DIRECTIVE = (
    r"#((?i:DISBATCH)|SBATCH|PBS|BSUB|MSUB|COBALT|OAR|PJM|FLUX|SWARM|HQ|CONDOR|\$(?= +-)| ?HYPERSHELL)(?!\w)"
)
_HEAD_BYTES = 8192


def directive_in(line: str) -> str | None:
    found = re.match(_DIRECTIVE, line.lstrip())
    return found[0] if found else None


def notices_on_scripts(words: Sequence[str], folder: str) -> Iterator[str]:
    """Looks into the script that a command runs, by itself or as a shell's argument."""
    is_shell = bool(words) and os.path.basename(words[0]) in ("bash", "sh", "zsh", "ksh", "csh", "tcsh")
    for script in words[is_shell : is_shell + 1]:
        try:
            if not os.path.isfile(path := os.path.join(folder, script)):
                return
            with open(path, "rb") as file:
                head = os.fsdecode(file.read(_HEAD_BYTES))
        except OSError:
            return
        lines = head.split("\n") if "\0" not in head else ()
        if directive := next(filter(None, map(directive_in, lines)), None):
            yield (
                f"{script} has {directive} lines, which are only comments here. Give what they ask for with"
                " options such as --cpus, --mem, --time, --queue and --directive."
            )
