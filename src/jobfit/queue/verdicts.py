"""What an attempt's record means, in words for the user. Unknown is never success."""

import signal
from typing import NamedTuple

from jobfit.formats.records import Exit
from jobfit.model.plan import Step
from jobfit.model.states import FailureReason, State
from jobfit.model.text import as_unicode
from jobfit.model.units import format_duration, format_size

_NEAR_A_LIMIT = 0.5  # The allocation that failed is not part of what was measured.


class Verdict(NamedTuple):
    outcome: State
    reason: FailureReason | None = None
    detail: str | None = None
    restartable: bool = False
    """The step was not at fault, so jobfit may run it again where it is allowed to."""


def judge(
    ending: Exit | None, step: Step, granted_bytes: int, ceiling_bytes: int | None, is_limit: bool = False
) -> Verdict:
    """Works out an attempt's outcome from its exit line, which is None if the record has none.

    `ceiling_bytes` is the most memory that another attempt could get, if there is a most. `is_limit` says
    that the grant is enforced, as by a scheduler.
    """
    if ending is None:
        return Verdict("lost", None, "it was started, and is gone with no exit record")
    if ending.skipped or ending.succeeded:
        return Verdict("skipped" if ending.skipped else "done")
    if ending.stop == "killed":
        return Verdict("killed")
    if ending.stop == "terminated":
        usual = "it was ended from outside, as by a shutdown, a logout or a scheduler"
        return Verdict("lost", None, ending.cause or usual)
    if ending.stop == "timeout":
        limit_s = step.need.time_s or ending.duration_s or 0
        return Verdict("failed", "timeout", f"it passed its time limit of {format_duration(limit_s)}")
    if ending.needs_freedom:
        remedy = "That cannot be observed. Resume it, or give --no-observe or observe = false"
        return Verdict(
            "failed", "cannot-start", f"{as_unicode(ending.error or '')}. {remedy}", restartable=True
        )
    if ending.error:
        return Verdict("failed", "cannot-start", ending.error)
    if _ran_out_of_memory(ending, granted_bytes) or _log_is_believed(
        ending, step, granted_bytes if is_limit else ceiling_bytes
    ):
        return out_of_memory(ending.memory_bytes or 0, granted_bytes, ceiling_bytes, _witness(ending))
    reason: FailureReason
    if ending.signal:
        reason, how = "signal", f"ended by {_signal_name(ending.signal)}"
    else:
        reason, how = "exit", f"exit code {ending.exit_code}{_explain_code(ending.exit_code or 0, step)}"
    return Verdict("failed", reason, as_unicode(f"{how}; {ending.cause}") if ending.cause else how)


def out_of_memory(used_bytes: int, granted_bytes: int, ceiling_bytes: int | None, witness: str) -> Verdict:
    detail = f"{witness}; it used {format_size(used_bytes)} with a grant of {format_size(granted_bytes)}"
    if ceiling_bytes and max(used_bytes, granted_bytes) >= ceiling_bytes:
        return Verdict(
            "failed", "out-of-memory", f"{detail}, and can get {format_size(ceiling_bytes)} at most"
        )
    return Verdict("failed", "out-of-memory", detail, restartable=True)


def _ran_out_of_memory(ending: Exit, granted_bytes: int) -> bool:
    if ending.stop == "out-of-memory" or ending.memory_evidence == "cgroup":
        return True
    # The kernel's count does not say whom it killed, so this attempt has to look like the victim.
    killed = ending.signal == signal.SIGKILL or ending.exit_code == 128 + signal.SIGKILL
    return ending.memory_evidence == "kernel" and (killed or (ending.memory_bytes or 0) > granted_bytes)


def _log_is_believed(ending: Exit, step: Step, limit_bytes: int | None) -> bool:
    """Tells whether a log's words about running out of memory count as the cause of the failure.

    Such words may be only the name of a test, so they count near a real limit, or in a self-sized tool.
    """
    is_near = limit_bytes and (ending.memory_bytes or 0) >= _NEAR_A_LIMIT * limit_bytes
    return ending.memory_evidence == "log" and bool(is_near or step.self_sized_memory)


def _witness(ending: Exit) -> str:
    if ending.stop:
        return "stopped to keep the pool's memory from running out"
    return (
        "killed by the kernel for memory"
        if ending.memory_evidence != "log"
        else "its log says that memory ran out"
    )


def _explain_code(code: int, step: Step) -> str:
    if step.form in ("argv", "call") or not 128 < code < 128 + signal.NSIG:
        return ""
    if code - 128 != signal.SIGPIPE or not step.pipefail:
        return f", which a shell gives when a command is ended by {_signal_name(code - 128)}"
    opt_out = "submit with --no-pipefail" if step.form == "shell" else "set pipefail = false in the step"
    return f": SIGPIPE ended a command whose reader (like head) had left. If that is fine, {opt_out}"


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
