"""Puts a dry run into words, or into JSON, for `--dry-run` and for `dry_run=True`."""

from collections.abc import Iterator, Sequence
from typing import Any

from jobfit.backends.lookup import backend_for
from jobfit.model.text import as_unicode, count_of, printable, values_as_unicode
from jobfit.model.units import format_duration, format_size, from_millicpus
from jobfit.operations.open_queue import OpenQueue
from jobfit.operations.submit.checking import Submission, check
from jobfit.operations.submit.dry_run import DryRun, PlannedJob, PlannedStep, StageSummary
from jobfit.operations.submit.submit_files import submit_files

_MOST_JOBS_SHOWN = 20


class Preview:
    """Checks a submission and tells its notices. It can then be had as text or as JSON."""

    def __init__(self, queue: OpenQueue, submission: Submission) -> None:
        store, config = queue.store, queue.config
        checked = check(store, config, submission)
        self._cluster, self._dry_run = checked.cluster, DryRun(store, config, checked)
        self._files = list(submit_files(store, config, checked, self._dry_run))
        notices = (*checked.notices, *self._dry_run.leniency.notices())
        for notice in (*notices, *backend_for(store, config, checked.cluster).dry_run_notices()):
            queue.tell(notice)

    def as_json(self) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
        """Returns the document, and apart from it the jobs, which may be too many to hold."""
        texts = [{"name": f.name, "text": as_unicode(f.text), "jobs": f.tasks} for f in self._files]
        stages = [
            {"name": s.name, "jobs": s.jobs, "to_run": sum(s.to_run.values())}
            for s in self._dry_run.summary()
        ]
        document = {"cluster": self._cluster, "submit_files": texts, "stages": stages}
        return document, map(_as_json, self._dry_run.jobs())

    def lines(self) -> Iterator[str]:
        """Yields the text, with control characters spelt out."""
        return (f"{printable(line)}\n" for line in self._raw_lines())

    def _raw_lines(self) -> Iterator[str]:
        summary = self._dry_run.summary()
        yield from _summary_lines(summary)
        is_long = sum(stage.jobs for stage in summary) > _MOST_JOBS_SHOWN
        if is_long:
            yield "# Below is the first job of each that runs. --json has them all."
        for job in self._dry_run.examples() if is_long else self._dry_run.jobs():
            yield f"# {job.spec.name}" + (f", in {job.spec.workspace}" if job.spec.workspace else "")
            for step in job.steps:
                label = f"{step.step.name}: " if job.spec.workspace else ""
                yield f"#   {label}{_describe(step) if step.will_run else step.why}"
                if step.will_run:
                    yield from step.command.display.split("\n")
        for file in self._files:
            jobs_of = count_of(file.tasks, "job") + (file.step and f", step {file.step}")
            yield from ("", f"# {file.name} for {self._cluster}: {jobs_of}", *file.text.splitlines())


def _summary_lines(summary: Sequence[StageSummary]) -> Iterator[str]:
    width = max((len(stage.name) for stage in summary), default=0)
    for stage in summary:
        words = [f"{count:,} to run" + f" ({why})" * bool(why) for why, count in stage.to_run.items()]
        words += [f"{fresh:,} up to date"] if (fresh := stage.jobs - sum(stage.to_run.values())) else []
        yield f"# {stage.name.ljust(width)}  {', '.join(words) or 'no jobs'}"


def _describe(step: PlannedStep) -> str:
    grant, limit_s = step.grant, (step.size or step.step.need).time_s
    parts = [
        f"cpus {from_millicpus(grant.millicpus):g}",
        f"mem {format_size(grant.memory_bytes) if grant.memory_bytes else 'unset'} ({step.why_granted})",
    ]
    parts += [f"disk {format_size(grant.disk_bytes)}"] if grant.disk_bytes else []
    parts += [f"gpus {grant.gpus}"] if grant.gpus else []
    parts += [f"{name} {count}" for name, count in grant.named.items()]
    parts += [f"time {format_duration(limit_s)}"] if limit_s else []
    parts += [f"queue {step.size.queue}"] if step.size and step.size.queue else []
    return ", ".join(parts) + (f"; it runs because {step.why}" if step.why else "")


def _as_json(job: PlannedJob) -> dict[str, Any]:
    steps = [
        {
            "name": as_unicode(step.step.name),
            "kind": as_unicode(step.step.kind),
            "command": as_unicode(step.command.display),
            "will_run": step.will_run,
            "why": step.why and as_unicode(step.why),
            "grant": {
                "cpus": from_millicpus(step.grant.millicpus),
                "memory_bytes": step.grant.memory_bytes,
                "disk_bytes": step.grant.disk_bytes,
                "gpus": step.grant.gpus,
                "why": step.why_granted,
            },
        }
        for step in job.steps
    ]
    workspace = job.spec.workspace and as_unicode(job.spec.workspace)
    values = values_as_unicode(job.values)
    return {
        "name": as_unicode(job.spec.name),
        "stage": job.stage,
        "values": values,
        "workspace": workspace,
        "steps": steps,
    }
