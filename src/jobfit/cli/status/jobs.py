"""Draws the table of `status --all` and `--state` (`listing`), and one job in full (`details`)."""

import re
from collections.abc import Iterable, Iterator

from jobfit.cli.display import phrases
from jobfit.cli.display.screen import Line, Screen
from jobfit.cli.display.table import Cell, Column, hanging, paragraphs, table
from jobfit.formats.status import AttemptStatus, JobStatus
from jobfit.model.states import ACTIVE, RESUMABLE, SUCCEEDED
from jobfit.model.units import format_size
from jobfit.operations.inspect.failures import LogTail

_MOST_COMMAND_LINES = 8
_WORD = r"""(?:\\.|\$'(?:\\.|[^'])*'|'[^']*'|"(?:\\.|[^"`$]|\$(?!\())*"|(?:[#"`]|\$\{).*|[^ ])+ *| +"""
"""A word with the spaces after it. From a comment or from nested quoting on, the rest is one word."""
_MOST_OUTPUTS = 6
_LABEL_CELLS = 11


def listing(screen: Screen, jobs: Iterable[JobStatus]) -> Iterator[Line]:
    columns = [
        *(Column("ID"), Column("BATCH"), Column("STATE", least=7), Column("NAME", narrowest=14)),
        *(Column("STEP", narrowest=10), Column("TIME", right=True), Column("MEMORY", right=True)),
        Column("WHY", narrowest=24),
    ]
    rows: Iterable[list[Cell]] = (
        [
            *(str(job["id"]), str(job["batch"]), phrases.state(screen, job["state"]), phrases.label(job)),
            *(phrases.step(job), phrases.run_time(phrases.attempts(job)), phrases.peak_memory(job)),
            phrases.why(screen, job),
        ]
        for job in jobs
    )
    return table(screen, columns, rows)


def details(screen: Screen, job: JobStatus, log: LogTail, here: str) -> list[Line]:
    steps = (_step(screen, job, number, log) for number in range(len(job["steps"])))
    return paragraphs(_facts(screen, job, here), *steps, _next_moves(screen, job, log))


def _facts(screen: Screen, job: JobStatus, here: str) -> Iterator[Line]:
    title = screen.text(f"Job {job['id']}".ljust(_LABEL_CELLS - 1) + " ", "bold")
    yield from hanging(screen, title, screen.text(job["name"], "bold"))
    state, why = phrases.state(screen, job["state"]), phrases.why(screen, job)
    if why:
        state = why if job["state"] == "held" else state + screen.text(", ") + why
    asides = {
        "queued on ": job["host"] != here and job["host"],
        "on ": job["cluster"] != "local" and job["cluster"],
        "priority ": job["priority"],
        "child of job ": job["parent"],
        "replaced by batch ": job["replaced_by_batch"],
    }
    batch = ", ".join([str(job["batch"]), *(f"{words}{value}" for words, value in asides.items() if value)])
    facts = {
        "state": state,
        "batch": screen.text(batch),
        "submitted": screen.text(screen.moment(job["submitted_at"])),
        "ended": screen.text(screen.moment(job["ended_at"])),
    }
    for label, fact in facts.items():
        if fact:
            yield from hanging(screen, screen.text(label.ljust(_LABEL_CELLS), "dim"), fact)
    label = "workspace" if job["workspace"] else "directory"
    yield screen.text(label.ljust(_LABEL_CELLS), "dim") + screen.text(job["cwd"])


def _step(screen: Screen, job: JobStatus, index: int, log: LogTail) -> Iterator[Line]:
    step = job["steps"][index]
    if job["workspace"]:
        title = screen.text(f"Step {index + 1}".ljust(_LABEL_CELLS) + step["name"], "bold")
        is_unreached = step["state"] == "waiting" and (job["state"] != "waiting" or not _is_next(job, index))
        state = screen.text("not begun", "dim") if is_unreached else phrases.state(screen, step["state"])
        yield title + screen.text("  ") + state
    yield from _command(screen, job, step["command"].strip("\n"))
    yield from _attempts(screen, step["attempts"])
    last = step["attempts"][-1] if step["attempts"] else None
    more = len(step["outputs"]) - _MOST_OUTPUTS
    notes = {
        "because": step["why"],
        "input": format_size(last["input_bytes"]) if last and last["input_bytes"] else None,
        "GPUs": ",".join(last["grant"]["gpu_ids"]) if last else None,
        "sizing": last["grant"]["why"] if last else None,
        "outputs": ", ".join(step["outputs"][:_MOST_OUTPUTS]) + f" and {more:,} more" * (more > 0),
    }
    for label, note in notes.items():
        if note:
            yield from hanging(
                screen, screen.text(f"  {label}".ljust(_LABEL_CELLS), "dim"), screen.text(note)
            )
    if last and step["state"] in (*RESUMABLE, *ACTIVE):
        yield from phrases.quoted_log(screen, 2, log.lines)


def _command(screen: Screen, job: JobStatus, text: str) -> Iterator[Line]:
    """Draws a command so that it can be pasted: it breaks only between words, and indents no script."""
    lines = text.split("\n")
    if len(lines) > 1:
        more = len(lines) - _MOST_COMMAND_LINES if screen.width else 0
        yield from map(screen.text, lines[:_MOST_COMMAND_LINES] if more > 1 else lines)
        if more > 1:
            yield screen.text(f"# {more} more lines: jobfit shell {job['id']} --script", "dim")
        return
    lines = [""]
    for word in re.findall(_WORD, text) if screen.width else [text]:
        if lines[-1] and len(lines[-1]) + len(word) + 5 > (screen.width or 0):
            lines[-1:] = [lines[-1] + "\\", ""]
        lines[-1] += word
    for number, line in enumerate(lines):
        yield screen.text("    " if number else "  $ ", "dim") + screen.text(line)


def _is_next(job: JobStatus, index: int) -> bool:
    return all(step["state"] in SUCCEEDED for step in job["steps"][:index])


def _attempts(screen: Screen, attempts: list[AttemptStatus]) -> Iterator[Line]:
    def row(number: int, attempt: AttemptStatus) -> list[Cell]:
        fills_disk = attempt["grant"]["disk_bytes"] or (attempt["live"] or attempt["used"])["disk_bytes"]
        notes = (attempt["detail"], phrases.place(attempt))
        return [
            *(f"  {number}", phrases.state(screen, attempt["state"]), phrases.run_time([attempt])),
            phrases.used_of_grant(screen, attempt, "cpus"),
            phrases.used_of_grant(screen, attempt, "memory_bytes"),
            phrases.used_of_grant(screen, attempt, "disk_bytes") if fills_disk else "",
            "; ".join(filter(None, notes)),
        ]

    measures = [Column(title, right=True) for title in ("TIME", "CPUS", "MEMORY", "DISK")]
    columns = [Column("  ATTEMPT"), Column("STATE"), *measures, Column("", narrowest=20)]
    return table(screen, columns, (row(*numbered) for numbered in enumerate(attempts, 1)))


def _next_moves(screen: Screen, job: JobStatus, log: LogTail) -> Iterator[Line]:
    moves = {}
    if job["state"] in RESUMABLE and log.lines:
        moves["whole log"] = f"logs {job['id']}" + " --stderr" * log.is_stderr
    if job["state"] in RESUMABLE and not job["replaced_by_batch"]:
        moves["to go on"] = f"resume {job['id']}" + " --time LONGER" * (job["reason"] == "timeout")
    if job["state"] == "held":
        moves["to go on"] = f"release {job['id']}"
    for label, arguments in moves.items():
        yield screen.text(label.ljust(_LABEL_CELLS), "dim") + screen.text(
            f"jobfit {arguments}", phrases.COMMAND
        )
