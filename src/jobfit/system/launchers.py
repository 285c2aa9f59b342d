"""The programs that have a daemon or another machine do their work, which is then no descendant of theirs."""

LAUNCHERS = frozenset(
    {"srun", "aprun", "jsrun", "blaunch", "pbsdsh", "pbs_tmrsh", "qrsh", "docker", "nerdctl"}
)
