"""What a results folder keeps of its submissions, so that anyone can go on from it. Secrets are masked.

`.jobfit/submissions.sh` has each line that was submitted into it, with the latest last.
`.jobfit/protocol.toml` is a copy of the latest protocol.
"""

import contextlib
import os
import re
from collections.abc import Collection

from jobfit.model.plan import FOLDER
from jobfit.model.secrets import checksum, mask
from jobfit.system.files import replace_file
from jobfit.system.nfs import fresh

_HEAD = "# The lines that were submitted into this folder, with the latest last. Secrets are shown as ***.\n"


def keep_submission(out: str, line: str, protocol: str, secrets: Collection[str]) -> list[str]:
    """Records a submit line and its protocol. Returns the files that it has written."""
    lines = [*(each for each in submit_lines(out).values() if each != line), line]
    texts = {_lines_path(out): _HEAD + "".join(f"\n{each}\n" for each in lines)}
    if os.path.isfile(protocol):  # A pipe has been read already.
        with open(protocol, "rb") as file:
            copy = os.path.join(out, FOLDER, "protocol" + os.path.splitext(protocol)[1])
            texts[copy] = mask(os.fsdecode(file.read()), secrets)
    for path, text in texts.items():
        replace_file(path, os.fsencode(text), 0o666)
    return list(texts)


def submit_lines(out: str) -> dict[str, str]:
    """Returns the submit lines by their checksums, which is how a journal refers to them."""
    with contextlib.suppress(OSError), open(fresh(_lines_path(out)), "rb") as file:
        lines = re.split(r"\n\n(?=cd )", os.fsdecode(file.read()).removesuffix("\n"))[1:]
        return {checksum(line): line for line in lines}
    return {}


def _lines_path(out: str) -> str:
    return os.path.join(out, FOLDER, "submissions.sh")
