"""What `--dry-run` prints."""

from collections.abc import Sequence
from typing import Any

from jobfit.cli.output import print_json, say
from jobfit.model.text import as_unicode, printable, values_as_unicode
from jobfit.model.units import format_duration, format_size, from_millicpus
from jobfit.operations.facade import Queue
from jobfit.operations.submit.checking import Submission
from jobfit.operations.submit.dry_run import PlannedJob, PlannedStep, StageSummary, notices_of

_MOST_JOBS_SHOWN = 20


def print_dry_run(queue: Queue, submission: Submission, as_json: bool) -> int:
    checked = queue.check(submission)
    dry_run, files = queue.dry_run(checked), queue.submit_files(checked)
    for notice in notices_of(queue.store, queue.config, checked):
        say(notice)
    if as_json:
        texts = [{"name": f.name, "text": as_unicode(f.text), "jobs": f.tasks} for f in files]
        stages = [
            {"name": s.name, "jobs": s.jobs, "to_run": sum(s.to_run.values())} for s in dry_run.summary()
        ]
        print_json(
            {"cluster": checked.cluster, "submit_files": texts, "stages": stages},
            map(_as_json, dry_run.jobs()),
        )
        return 0
    summary = dry_run.summary()
    _print_summary(summary)
    is_long = sum(stage.jobs for stage in summary) > _MOST_JOBS_SHOWN
    if is_long:
        print("# Below is the first job of each that runs. --json has them all.")
    for job in dry_run.examples(1) if is_long else dry_run.jobs():
        print(printable(f"# {job.spec.name}" + (f", in {job.spec.workspace}" if job.spec.workspace else "")))
        for step in job.steps:
            label = f"{step.step.name}: " if job.spec.workspace else ""
            print(printable(f"#   {label}{_describe(step) if step.will_run else step.why}"))
            if step.will_run:
                print("\n".join(map(printable, step.command.display.split("\n"))))
    for file in files:
        jobs_of = f"{file.tasks:,} job{'s' * (file.tasks > 1)}" + (file.step and f", step {file.step}")
        print("\n" + printable(f"# {file.name} for {checked.cluster}: {jobs_of}"))
        print("\n".join(map(printable, file.text.splitlines())))
    return 0


def _print_summary(summary: Sequence[StageSummary]) -> None:
    width = max((len(stage.name) for stage in summary), default=0)
    for stage in summary:
        words = [f"{count:,} to run" + f" ({why})" * bool(why) for why, count in stage.to_run.items()]
        words += [f"{fresh:,} up to date"] if (fresh := stage.jobs - sum(stage.to_run.values())) else []
        print(printable(f"# {stage.name.ljust(width)}  {', '.join(words) or 'no jobs'}"))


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
