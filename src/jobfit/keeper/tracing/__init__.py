"""Observes which files a step's processes touch, by ptrace with a seccomp filter. It needs no root.

    keeper ── forks ──> tracer ── is stopped at, and notes, each call that names a file ──┐
       │                   └───── sends its notes once the last process has gone          │
       └───── forks ──> the command, which installs the filter; its descendants inherit it ┘

The tracer is a process of its own, so that a keeper which is busy, stopped or killed changes nothing for the
step. If the tracer is killed, the kernel kills the step, which could no longer open a file.
"""
