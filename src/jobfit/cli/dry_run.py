"""What `--dry-run` prints."""

from __future__ import annotations

from typing import Any

from jobfit.cli.output import print_json, say
from jobfit.hosts.opening import open_store
from jobfit.model.plan import LOCAL
from jobfit.model.text import as_unicode, printable
from jobfit.model.units import format_duration, format_size, from_millicpus
from jobfit.operations.dry_run import PlannedJob, PlannedStep, planned_jobs
from jobfit.operations.submission import Submission, check
from jobfit.operations.submit_files import submit_files
from jobfit.settings.config import Config
from jobfit.system.caller import this_process


def print_dry_run(config: Config, submission: Submission, as_json: bool) -> int:
    with open_store(this_process(), create=False) as store:
        checked = check(store, config, submission)
        jobs = planned_jobs(store, config, checked)
        files = list(submit_files(store, config, checked))
        for notice in checked.notices:
            say(notice)
        if checked.cluster != LOCAL and config.cluster(checked.cluster).pilots:
            say(f"on {checked.cluster} steps run in pilots; `jobfit pilots --dry-run` shows their files")
        if as_json:
            texts = [{"name": f.name, "text": as_unicode(f.text), "jobs": f.tasks} for f in files]
            print_json({"cluster": checked.cluster, "submit_files": texts}, map(_as_json, jobs))
            return 0
        for job in jobs:
            print(
                printable(f"# {job.spec.name}" + (f", in {job.spec.workspace}" if job.spec.workspace else ""))
            )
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
    return {"name": as_unicode(job.spec.name), "workspace": workspace, "steps": steps}
