"""Finds the GPUs that other people's processes are filling."""

import csv
import os
import subprocess
from collections import Counter

_TIMEOUT_S = 30
_FILLED_SHARE = 0.1  # A desktop on the card takes less.


def busy_cards() -> set[str]:
    """Returns their indexes and UUIDs. A card counts as free if nvidia-smi does not say otherwise."""
    own_mib: Counter[str] = Counter()
    for uuid, pid, used in _query("--query-compute-apps=gpu_uuid,pid,used_memory", 3):
        own_mib[uuid] += int(used) if used.isdecimal() and _is_own(pid) else 0
    busy = set[str]()
    for index, uuid, used, total in _query("--query-gpu=index,uuid,memory.used,memory.total", 4):
        if used.isdecimal() and total.isdecimal() and int(used) - own_mib[uuid] > _FILLED_SHARE * int(total):
            busy.update((index, uuid))
    return busy


def _query(question: str, fields: int) -> list[list[str]]:
    argv = ["nvidia-smi", question, "--format=csv,noheader,nounits"]
    try:
        reply = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = csv.reader(os.fsdecode(reply.stdout).splitlines(), skipinitialspace=True)
    return [row for row in rows if len(row) == fields and not reply.returncode]


def _is_own(pid: str) -> bool:
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.getuid()
    except OSError:
        return False
