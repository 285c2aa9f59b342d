"""Whether systemd ends a user's processes at logout, as far as its files tell."""

import os
import re
from typing import Literal

from jobfit.system.hardware import read_text

Fate = Literal["kept", "ends-with-session", "ends-with-last-session", "unknown"]

_FOLDERS = ("etc", "run", "usr/local/lib", "usr/lib")  # the first one wins
_TRUE = ("1", "y", "yes", "t", "true", "on")


def fate_at_logout(cgroups: str, user: str, root: str = "") -> Fate:
    """Tells what becomes of a process that has this text in /proc/PID/cgroup."""
    if re.search(r"/user@[0-9]+\.service/", cgroups):  # a user unit, or a desktop's terminal
        return "kept" if os.path.exists(f"{root}/var/lib/systemd/linger/{user}") else "ends-with-last-session"
    if not re.search(r"/session-\w+\.scope", cgroups):
        return "kept"
    settings = _logind_settings(root)
    only = settings.get("KillOnlyUsers", "").split()
    if user in settings.get("KillExcludeUsers", "" if only else "root").split():
        return "kept"
    if only:
        return "ends-with-session" if user in only else "kept"
    if "KillUserProcesses" not in settings:
        return "unknown"
    return "ends-with-session" if settings["KillUserProcesses"].lower() in _TRUE else "kept"


def _logind_settings(root: str) -> dict[str, str]:
    mains = [path for folder in _FOLDERS if os.path.exists(path := f"{root}/{folder}/systemd/logind.conf")]
    drop_ins: dict[str, str] = {}
    for folder in (f"{root}/{folder}/systemd/logind.conf.d" for folder in reversed(_FOLDERS)):
        if os.access(folder, os.R_OK):
            drop_ins |= {name: f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".conf")}
    text = "\n".join(map(read_text, [*mains[:1], *(drop_ins[name] for name in sorted(drop_ins))]))
    # Distributions differ in the default, which the file that they ship shows as a comment.
    default = re.search(r"^#KillUserProcesses=(\w+)", text, re.M)
    settings = {"KillUserProcesses": default[1]} if default else {}
    for key, value in re.findall(r"^[ \t]*(Kill\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", text, re.M):
        adds = value and key.endswith("Users")
        settings[key] = f"{settings.get(key, '')} {value}" if adds else value
    return settings
