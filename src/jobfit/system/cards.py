"""Finds the GPUs: those that were granted, those that there are, and those that other people are filling."""

import csv
import os
import re
import subprocess
from collections import Counter
from collections.abc import Mapping

from jobfit.system.caller import Caller, visible_gpus
from jobfit.system.hardware import read_text

_TIMEOUT_S = 30
_FILLED_SHARE = 0.1
_OF_NVIDIA, _OF_HIP, _OF_AMD = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"


def choosing_variables(environment: Mapping[str, str]) -> list[str]:
    """Names the variables that keep a step to its cards. HIP's wins over CUDA's, and both over ROCR's."""
    given = [name for name in (_OF_HIP, _OF_NVIDIA) if name in environment]
    return given or [_OF_AMD if _OF_AMD in environment else _OF_NVIDIA]


def granted_gpus(environment: Mapping[str, str], resource: str = "gpu") -> list[str] | None:
    """Returns the cards that the user or a scheduler has named, or None if nobody has."""
    if (text := environment.get(choosing_variables(environment)[0])) is not None:
        return visible_gpus({_OF_NVIDIA: text})
    # Grid Engine and Torque list them by names that end in their numbers.
    listed = environment.get(f"SGE_HGR_{resource}") or read_text(environment.get("PBS_GPUFILE", ""))
    host = os.uname().nodename.partition(".")[0]
    names = [name for name in listed.split() if "-gpu" not in name or re.match(rf"{re.escape(host)}\b", name)]
    return [found[0] for name in names if (found := re.search(r"^(?:GPU|MIG)-.*|\d+$", name))] or None


def find_gpus(caller: Caller) -> tuple[tuple[str, ...], str | None]:
    """Returns the GPUs' ids, and what went wrong in looking. Each part of a split card counts as one."""
    if (granted := granted_gpus(caller.environment)) is not None:
        return tuple(granted), None
    if not caller.which("nvidia-smi"):
        return (), None
    try:
        numbers = _ask("--query-gpu=index", "--format=csv,noheader", environment=caller.environment)
    except OSError as error:
        return (), f"the pool has no GPUs, because nvidia-smi failed: {error}"
    cards = re.findall(r"^GPU (\d+):.*((?:\n[ \t].*)*)", _ask_or_nothing("-L", caller=caller), re.M)
    parts = {number: re.findall(r"UUID: (MIG-[^)]+)", below) for number, below in cards}
    whole = re.findall(r"^\s*([0-9]+)\b", numbers, re.M)
    return tuple(name for number in whole for name in parts.get(number) or [number]), None


def busy_cards() -> set[str]:
    """Returns the indexes and UUIDs of the cards that other people's listed processes are filling.

    What no such process accounts for may be the user's own desktop, so it does not count.
    """
    others_mib: Counter[str] = Counter()
    for uuid, pid, used in _query("--query-compute-apps=gpu_uuid,pid,used_memory", 3):
        others_mib[uuid] += int(used) if used.isdecimal() and not _is_own(pid) else 0
    busy = set[str]()
    for index, uuid, _, total in _query("--query-gpu=index,uuid,memory.used,memory.total", 4):
        if total.isdecimal() and others_mib[uuid] > _FILLED_SHARE * int(total):
            busy.update((index, uuid))
    return busy


def _query(question: str, fields: int) -> list[list[str]]:
    reply = _ask_or_nothing(question, "--format=csv,noheader,nounits")
    return [row for row in csv.reader(reply.splitlines(), skipinitialspace=True) if len(row) == fields]


def _ask_or_nothing(*options: str, caller: Caller | None = None) -> str:
    try:
        return _ask(*options, environment=caller.environment if caller else None)
    except OSError:
        return ""


def _ask(*options: str, environment: Mapping[str, str] | None) -> str:
    try:
        reply = subprocess.run(
            ["nvidia-smi", *options],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(str(error)) from None
    if reply.returncode:
        raise OSError(" ".join(os.fsdecode(reply.stdout + reply.stderr).split()))
    return os.fsdecode(reply.stdout)


def _is_own(pid: str) -> bool:
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.getuid()
    except OSError:
        return False
